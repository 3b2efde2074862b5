#include "tools/job/training_data.h"

Status training_data_open(Job *job, TrainingData *data)
{
    const Options *o = &job->options;
    TRY(job_read_data(job));
    data->examples = job->data.main.dataset;
    data->held_out = job->data.held_out.dataset;
    BatchOptions options = batch_options(o);
    data->batches = batches_open(data->examples, &options);
    data->total_steps = o->steps;
    return o->origin.steps == UNSET
               ? batches_count_steps(data->batches, o->epochs, &data->total_steps)
               : STATUS_OK;
}

void training_data_close(TrainingData *data)
{
    batches_close(data->batches);
}

bool training_data_evaluates_after(const TrainingData *data, const Options *o, int64_t step)
{
    int64_t every = o->eval_every;
    return data->held_out && (step == data->total_steps || (every > 0 && step % every == 0));
}
