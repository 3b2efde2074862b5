#include "tools/job/chat_date.h"

#include <string.h>
#include <time.h>

#include "tools/train/stages/ranks.h"

#define DATE_FORMAT "%Y-%m-%d"

static ChatDate date_of(const struct tm *day)
{
    ChatDate date;
    return strftime(date.text, sizeof date.text, DATE_FORMAT, day) ? date : (ChatDate){""};
}

/* `text` may be null. A day such as 30 February comes back from timegm() as another. */
static bool parse_date(const char *text, ChatDate *date)
{
    struct tm day = {0};
    if (!text || strlen(text) + 1 != sizeof date->text || !strptime(text, DATE_FORMAT, &day))
        return false;
    timegm(&day);
    ChatDate parsed = date_of(&day);
    if (!text_equal(parsed.text, text))
        return false;
    *date = parsed;
    return true;
}

Status chat_date_check(const Options *o)
{
    if (o->origin.chat_date == UNSET || parse_date(o->chat_date, &(ChatDate){""}))
        return STATUS_OK;
    return FAIL_USAGE("--chat-date takes a day as YYYY-MM-DD, such as %s, not \"%s\"", chat_date_today().text,
                      o->chat_date);
}

ChatDate chat_date_today(void)
{
    time_t now = time(NULL);
    struct tm day = {0};
    localtime_r(&now, &day);
    return date_of(&day);
}

Status chat_date_choose(Job *job)
{
    const Options *o = &job->options;
    ChatDate *date = &job->chat_date;
    if (job_leads(job) && !parse_date(o->chat_date, date))
        *date = chat_date_today();
    return peers_broadcast(job->peers, 0, date, sizeof *date);
}
