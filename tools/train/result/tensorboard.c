/* The file is a series of TFRecords, each an Event of TensorBoard's event.proto and summary.proto. */
#include "tools/train/result/tensorboard.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NAME_START "events.out.tfevents."
#define NAME_END ".by_heft" /* where other writers put the host's name */
#define MAX_KEY 64

/* Protocol buffers' wire types, and the numbers of the fields. */
enum { VARINT = 0, FIXED_64 = 1, DELIMITED = 2, FIXED_32 = 5 };
enum {
    EVENT_WALL_TIME = 1,
    EVENT_STEP = 2,
    EVENT_FILE_VERSION = 3,
    EVENT_SUMMARY = 5,
    EVENT_SESSION_LOG = 7
};
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_SIMPLE = 2, SESSION_STATUS = 1, SESSION_START = 1 };

/* Room for an event of one value. */
typedef struct {
    size_t size;
    uint8_t bytes[2 * MAX_KEY + 64];
} Encoded;

static void put(Encoded *to, const void *bytes, size_t size)
{
    memcpy(to->bytes + to->size, bytes, size);
    to->size += size;
}

static void put_varint(Encoded *to, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        to->bytes[to->size++] = (uint8_t)(number | 0x80);
    to->bytes[to->size++] = (uint8_t)number;
}

static void put_integer(Encoded *to, int field, uint64_t number)
{
    put_varint(to, field << 3 | VARINT);
    put_varint(to, number);
}

static void put_field(Encoded *to, int field, int type, const void *bytes, size_t size)
{
    put_varint(to, field << 3 | type);
    if (type == DELIMITED)
        put_varint(to, size);
    put(to, bytes, size);
}

/* With its CRC-32C after it, masked as TFRecord has it. */
static void put_checked(Encoded *to, const void *bytes, size_t size)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    uint32_t masked = (~crc >> 15 | ~crc << 17) + 0xa282ead8;
    put(to, bytes, size);
    put(to, &masked, sizeof masked);
}

static struct timespec wall_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now;
}

/* The next record overwrites one that was cut short. */
static void write_event(EventFile *e, int64_t step, int field, const void *bytes, size_t size)
{
    struct timespec now = wall_time();
    double seconds = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
    Encoded event = {0}, record = {0};
    put_field(&event, EVENT_WALL_TIME, FIXED_64, &seconds, sizeof seconds);
    put_integer(&event, EVENT_STEP, step);
    put_field(&event, field, DELIMITED, bytes, size);
    put_checked(&record, &(uint64_t){event.size}, sizeof(uint64_t));
    put_checked(&record, event.bytes, event.size);
    if (write_at(e->descriptor, e->path.text, record.bytes, record.size, e->bytes) == STATUS_OK) {
        e->bytes += (int64_t)record.size;
    } else if (!e->warned) {
        report_warning(e->reporter, "%s; training goes on, and TensorBoard lacks some steps",
                       status_message());
        e->warned = true;
    }
}

/* As transformers' Trainer names them. */
static Path tag_of(const char *key)
{
    return text_starts_with(key, "eval_")
               ? path_format("eval/%s", key + strlen("eval_"))
               : path_format("train/%s", text_equal(key, "lr") ? "learning_rate" : key);
}

static void write_scalar(EventFile *e, int64_t step, const char *tag, float number)
{
    Encoded value = {0}, summary = {0};
    put_field(&value, VALUE_TAG, DELIMITED, tag, strlen(tag));
    put_field(&value, VALUE_SIMPLE, FIXED_32, &number, sizeof number);
    put_field(&summary, SUMMARY_VALUE, DELIMITED, value.bytes, value.size);
    write_event(e, step, EVENT_SUMMARY, summary.bytes, summary.size);
}

void events_add(EventFile *e, json_t *line)
{
    int64_t step = json_integer_value(json_object_get(line, "step"));
    const char *key;
    json_t *value;
    json_object_foreach (line, key, value)
        if (e->descriptor > 0 && json_is_number(value) && !text_equal(key, "step") && strlen(key) <= MAX_KEY)
            write_scalar(e, step, tag_of(key).text, (float)json_number_value(value));
}

static Status add_log(EventFile *e, const char *path)
{
    FILE *log = fopen(path, "re");
    if (!log)
        return FAIL("%s: cannot read it: %s", path, strerror(errno));
    for (char text[1024]; fgets(text, sizeof text, log);) {
        json_auto_t *line = json_loads(text, 0, NULL);
        events_add(e, line);
    }
    fclose(log);
    return STATUS_OK;
}

Status events_open(const char *out, const char *log, const Reporter *reporter, EventFile *e)
{
    static const char version[] = "brain.Event:2";
    Path folder = path_join(out, "runs");
    TRY(folder_make(folder.text));
    struct timespec now = wall_time(); /* TensorBoard reads files in the order of their names */
    Path path = path_format("%s/" NAME_START "%010lld.%09ld" NAME_END, folder.text, (long long)now.tv_sec,
                            now.tv_nsec);
    *e = (EventFile){path, reporter, open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
    if (e->descriptor < 0)
        return FAIL("%s: cannot write it: %s", path.text, strerror(errno));
    write_event(e, 0, EVENT_FILE_VERSION, version, strlen(version));
    Encoded session = {0};
    put_integer(&session, SESSION_STATUS, SESSION_START);
    write_event(e, 0, EVENT_SESSION_LOG, session.bytes, session.size);
    return add_log(e, log);
}

void events_close(EventFile *e)
{
    if (e->descriptor > 0)
        close(e->descriptor);
}

static Status remove_if_earlier(const void *own, const char *name)
{
    if (text_starts_with(name, NAME_START) && text_ends_with(name, NAME_END) &&
        !text_equal(name, path_name(own)))
        unlink(path_beside(own, name).text);
    return STATUS_OK;
}

void events_remove_earlier(const EventFile *e)
{
    if (e->descriptor > 0)
        folder_each(path_parent(e->path.text).text, remove_if_earlier, e->path.text);
}
