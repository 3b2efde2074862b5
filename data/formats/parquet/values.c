/* Numbers, dates and the like, as JSON. */
#include <math.h>
#include <time.h>

#include "data/formats/parquet/parquet.h"

#define DECIMAL_BYTES 32
#define DAY_SECONDS 86400
#define JULIAN_DAY_OF_1970 2440588
#define HUGE_NUMBER 1e308 /* stands for infinity, as in json_parse_python() */

static uint64_t unsigned_of(Span bytes)
{
    return cursor_little_endian(&(Cursor){{.memory = bytes.bytes, .end = bytes.size}}, (int)bytes.size);
}

static int64_t signed_of(Span bytes)
{
    return bytes.size == 4 ? (int32_t)unsigned_of(bytes) : (int64_t)unsigned_of(bytes);
}

static json_t *real_as_json(Span bytes)
{
    union {
        uint64_t bits;
        double real;
    } wide = {unsigned_of(bytes)};
    union {
        uint32_t bits;
        float real;
    } narrow = {(uint32_t)wide.bits};
    double real = bytes.size == 8   ? wide.real
                  : bytes.size == 4 ? narrow.real
                                    : f16_to_float((uint16_t)wide.bits);
    return json_finite(isinf(real) ? copysign(HUGE_NUMBER, real) : real);
}

/* All its digits. An integer type has it little-endian and bytes have it big-endian, in two's complement. */
static Status decimal_as_json(const SchemaNode *node, Span value, json_t **json)
{
    if (value.size < 1 || value.size > DECIMAL_BYTES)
        return FAIL("a decimal has %lld bytes, and heft reads 1 to %d; save it as text",
                    (long long)value.size, DECIMAL_BYTES);
    uint8_t bytes[DECIMAL_BYTES] = {0};
    for (int64_t i = 0; i < value.size; i++)
        bytes[i] = value.bytes[node->physical >= STORED_BYTES ? i : value.size - 1 - i];
    bool is_negative = bytes[0] >= 0x80;
    for (int64_t i = value.size - 1, carry = 1; is_negative && i >= 0; i--, carry >>= 8) {
        carry += 0xff - bytes[i];
        bytes[i] = (uint8_t)carry;
    }
    char text[3 * DECIMAL_BYTES] = "", *first = text + sizeof text - 1;
    for (int place = 0, is_left = true; is_left || place <= node->scale; place++) {
        int remainder = is_left = 0;
        for (int64_t i = 0; i < value.size; i++) {
            remainder = remainder << 8 | bytes[i];
            is_left |= bytes[i] = (uint8_t)(remainder / 10);
            remainder %= 10;
        }
        if (place > 0 && place == node->scale)
            *--first = '.';
        *--first = (char)('0' + remainder);
    }
    *json = json_sprintf("%s%s", is_negative ? "-" : "", first);
    return STATUS_OK;
}

/* In ISO 8601, with no time zone. `ticks` of 10^-scale seconds are added to `days` since 1970. */
static json_t *time_as_json(LogicalType type, int64_t days, int64_t ticks, int scale)
{
    int64_t per_second = llround(pow(10, scale)), fraction = ticks % per_second;
    time_t seconds = days * DAY_SECONDS + ticks / per_second - (fraction < 0);
    struct tm parts;
    if (!gmtime_r(&seconds, &parts))
        return json_integer(ticks);
    char text[64] = "";
    if (type != LOGICAL_TIME)
        text_append(text, sizeof text, "%04lld-%02d-%02d%s", parts.tm_year + 1900LL, parts.tm_mon + 1,
                    parts.tm_mday, type == LOGICAL_DATE ? "" : "T");
    if (type != LOGICAL_DATE)
        text_append(text, sizeof text, "%02d:%02d:%02d", parts.tm_hour, parts.tm_min, parts.tm_sec);
    if (fraction)
        text_append(text, sizeof text, ".%0*lld", scale, (long long)((fraction + per_second) % per_second));
    return json_string(text);
}

static json_t *uuid_as_json(Span bytes)
{
    char text[40] = "";
    for (int i = 0; i < bytes.size; i++)
        text_append(text, sizeof text, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "",
                    (uint8_t)bytes.bytes[i]);
    return json_string(text);
}

static json_t *plain_as_json(const SchemaNode *node, Span value)
{
    if (node->physical == STORED_BOOLEAN)
        return json_boolean(*value.bytes);
    if (node->physical == STORED_INT96) /* nanoseconds, and a Julian day */
        return time_as_json(LOGICAL_TIMESTAMP, signed_of(span_slice(value, 8, 12)) - JULIAN_DAY_OF_1970,
                            signed_of(span_slice(value, 0, 8)), 9);
    return node->physical <= STORED_INT64 ? json_integer(signed_of(value)) : real_as_json(value);
}

Status scalar_as_json(const SchemaNode *node, Span value, json_t **json)
{
    switch (node->logical) {
    case LOGICAL_DECIMAL:
        return decimal_as_json(node, value, json);
    case LOGICAL_UNSIGNED:
        *json = unsigned_of(value) <= INT64_MAX
                    ? json_integer((json_int_t)unsigned_of(value))
                    : json_sprintf("%llu", (unsigned long long)unsigned_of(value));
        break;
    case LOGICAL_DATE:
        *json = time_as_json(LOGICAL_DATE, signed_of(value), 0, 0);
        break;
    case LOGICAL_TIME:
    case LOGICAL_TIMESTAMP:
        *json = time_as_json(node->logical, 0, signed_of(value), node->scale);
        break;
    case LOGICAL_UUID:
        *json = uuid_as_json(value);
        break;
    default:
        *json = plain_as_json(node, value);
    }
    return STATUS_OK;
}
