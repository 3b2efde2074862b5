/* One command's work on one model: opened, planned, loaded, and then trained, evaluated or sampled. */
#pragma once

#include "engine/executor.h"
#include "tools/job/chat_date.h"
#include "tools/job/classify/image_feed.h"
#include "tools/job/classify/tally.h"
#include "tools/job/fitting/fit.h"
#include "tools/job/job_data.h"

struct Job {
    Command command;
    Options asked;   /* as they came */
    Options options; /* resolved, unless the job compares; after job_plan(), with what --fit chose */
    const Reporter *reporter;
    Source source;
    CardList cards; /* of --card. The device then only stands for the first */
    Device *device; /* null for `data` */
    bool on_card;
    Peers *peers;        /* null for a rank alone, and in a plan */
    int64_t budget;      /* --memory, or what was free at the start, with what heft already held of a card */
    int64_t host_budget; /* for what a real card offloads; else INT64_MAX */

    bool chose_batch;    /* by the memory, so other options might give another */
    bool random_weights; /* job_load() draws the base model's, as it does from scratch */

    Workload workload; /* with the data, once it has been read */
    BatchWalks walks;
    Blueprint *blueprint; /* from job_plan() */
    Executor *executor;   /* from job_load() */
    Profile *profile;     /* likewise, with --profile and on rank 0 */

    Tokenizer *tokenizer; /* while one is needed */
    bool uses_bytes;      /* the data was read as plain bytes, for want of a tokenizer */
    ChatTemplate *chat;   /* like the tokenizer */
    bool sought_chat;     /* so a null one means that there is none */
    ChatDate chat_date;

    JobData data;
    ImageFeed *image_feed; /* from job_load(), for a model of images */
    Tally *tally;          /* of a classifier's last evaluation */
};

/* Finds the model, opens the device and resolves a copy of the options. Any --data is read too. Call
 * job_close() whatever this returns. */
Status job_open(const Options *options, Command command, const Reporter *reporter, Job **opened);
void job_close(Job *job); /* null is fine */

/* Whether it plans several cards or --methods, which job_compare() answers in place of job_plan(). */
static inline bool job_compares(const Job *job)
{
    return job->command == COMMAND_PLAN && (job->cards.count > 1 || job->asked.methods.origin != UNSET);
}

/* `generation` matters only to that command. Where --fit finds nothing that fits, the plan is its leanest. */
Status job_plan(Job *job, GenerationSize generation);

/* Replaces the plan, where the weights have changed what is trained, and checks that it still fits. */
Status job_plan_again(Job *job);

static inline bool job_fits(const Job *job)
{
    return job->blueprint->predicted <= job->budget &&
           job->blueprint->ledger.bytes[KIND_HOST] <= job->host_budget;
}

/* For trying other options, which it takes over, on the job's model and device. */
Fitter job_fitter(const Job *job, Options options);
Room job_room(const Job *job);
const CardSpec *job_card(const Job *job); /* the one named, or one like the real one; null on the CPU */

/* Opens the base model's weights, downloading them if need be; null where they are random. If they lack a
 * classifier's pooler, the job gets a new one and is planned again. Close them whatever this returns. */
Status job_open_weights(Job *job, WeightFiles **files);

/* Takes the planned memory and fills the parameters, downloading them if need be. A job that does not fit is
 * refused first. It lets the tokenizer go, unless the job generates. */
Status job_load(Job *job);

/* The job keeps the tokenizer. Ask before job_load(): reading one takes more memory than holding it. */
Status job_tokenizer(Job *job, Tokenizer **tokenizer);

/* The job keeps the template: --chat-template, or else the model's own. It is null where there is none. */
Status job_chat_template(Job *job, const ChatTemplate **chat);

void job_release_text_tools(Job *job); /* those two */

/* What the operating system or the driver saw. */
typedef struct {
    int64_t peak;
    int64_t regions[REGION_COUNT];
} Measured;

Measured job_measure(const Job *job);
