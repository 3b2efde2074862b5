/* Loading in slices and on several threads gives the bytes of quantising each tensor whole. */
#include <stdlib.h>

#include "engine/base/quantised.h"
#include "models/io/weights.h"
#include "tests/support/runs.h"

/* The MLP's matrices take several slices, and no row is whole blocks. GPT-2's files hold them transposed. */
static const char *const CONFIGS[] = {
    "{\"model_type\": \"gpt2\", \"vocab_size\": 67, \"n_positions\": 8, \"n_layer\": 1, \"n_embd\": 135, "
    "\"n_head\": 3, \"n_inner\": 2101}",
    "{\"model_type\": \"llama\", \"vocab_size\": 67, \"max_position_embeddings\": 8, \"num_hidden_layers\": "
    "1, \"hidden_size\": 132, \"num_attention_heads\": 2, \"intermediate_size\": 2101}",
};

static Setup *load_model(const char *folder, bool drawn, int bits, int threads)
{
    Setup *setup = open_parity_run(FOR_EVAL, "llama", false, parity_path("llama", "data.jsonl").text,
                                   "model=%s base-bits=%d threads=%d", folder, bits, threads);
    setup->settings.random_weights = drawn;
    assert_ok(setup_compile(setup));
    assert_ok(setup_load(setup));
    return setup;
}

/* The CPU's memory can be read in place. */
static const void *parameter_bytes(const Setup *setup, int64_t index, Shape *shape)
{
    Tensor tensor = setup->compiled->model.parameters.items[index].tensor;
    *shape = graph_tensor(setup->compiled->graph, tensor)->shape;
    return executor_address(setup->loaded->executor, setup->compiled->forward, tensor);
}

/* Returns how many of the run's parameters are quantised, and closes it. */
static int compare(Setup *setup, const Setup *plain)
{
    int quantised = 0;
    for (int64_t i = 0; i < setup->compiled->model.parameters.count; i++) {
        Shape shape;
        const float *values = parameter_bytes(plain, i, &shape);
        const void *got = parameter_bytes(setup, i, &shape);
        void *wanted = host_zeroed(shape_bytes(shape), 1);
        (dtype_is_quantised(shape.dtype) ? quantised_from_floats : dtype_from_floats)(
            wanted, shape.dtype, values, shape_elements(shape));
        assert_memory_equal(got, wanted, shape_bytes(shape));
        quantised += dtype_is_quantised(shape.dtype);
        free(wanted);
    }
    setup_close(setup);
    return quantised;
}

TEST(slices_and_threads_change_no_byte)
{
    static const int linear_layers[] = {4, 7};
    for (int i = 0; i < COUNT_OF(CONFIGS); i++) {
        Path folder = path_parent(scratch_file("model/" MODEL_CONFIG, CONFIGS[i]).text);
        Setup *plain = load_model(folder.text, true, 16, 1);
        assert_ok(weights_save(&plain->compiled->model, WEIGHTS_OF_BASE, plain->loaded->executor, NULL, NULL,
                               path_join(folder.text, "model.safetensors").text));
        for (int bits = 4; bits <= 16; bits *= 2)
            for (int drawn = 0; drawn < 2; drawn++)
                assert_int_equal(compare(load_model(folder.text, drawn, bits, 2), plain),
                                 bits < 16 ? linear_layers[i] : 0);
        setup_close(plain);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(slices_and_threads_change_no_byte)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
