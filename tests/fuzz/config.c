/* A model's config.json, and in a second part an adapter's adapter_config.json. */
#include <math.h>
#include <string.h>

#include "models/families/families.h"
#include "models/layers/layers.h"
#include "models/layers/lora.h"
#include "tests/fuzz/frame/fuzz.h"

/* A family's own settings show only in what it builds. */
static void check_graph(const Config *c)
{
    Recipe recipe = {.dtype = DTYPE_F32, .seq_len = 1, .head = c->causal ? language_head : class_head};
    Model model = model_create(graph_create(1, 1, 1), c, recipe);
    const Program *program = model_add_program(&model, "evaluate", PASS_EVALUATE);
    for (int64_t i = 0; i < program->nodes.count; i++) {
        const Node *node = program->nodes.items[i];
        if (node->op == OP_ATTENTION)
            REQUIRE(isfinite(node->attrs.attention.scale) && node->attrs.attention.scale > 0);
    }
    graph_free(model.graph);
    model_free(&model);
}

static void check_config(const Config *c)
{
    REQUIRE(c->family);
    if (!c->causal)
        REQUIRE(c->classes >= 1 && c->classes <= MAX_CLASSES);
    if (c->takes_images)
        return;
    REQUIRE(c->vocabulary >= 1 && c->vocabulary <= MAX_TOKENS);
    REQUIRE(c->layers >= 1 && c->layers <= MAX_LAYERS && c->hidden >= 1 && c->hidden <= MAX_WIDTH);
    REQUIRE(c->eos.count < MAX_STOP_TOKENS);
    check_graph(c);
}

static void read_model(FuzzBytes part)
{
    Path path = fuzz_file("model.json", part);
    json_t *json = NULL;
    Config config;
    if (ACCEPTS(json_read_object(path.text, &json)) && ACCEPTS(config_read(path.text, json, &config)))
        check_config(&config);
    else
        REQUIRE(strstr(status_message(), path.text));
    json_decref(json);
}

static void read_adapter(FuzzBytes part)
{
    fuzz_file(ADAPTER_CONFIG, part);
    fuzz_tensor_file(ADAPTER_WEIGHTS, (FuzzBytes){(const uint8_t *)"{}", 2});
    Lora lora;
    if (ACCEPTS(lora_open(fuzz_folder(), &lora)))
        REQUIRE(lora.rank >= 1 && lora.rank <= MAX_LORA_RANK && isfinite(lora_scale(&lora)) &&
                lora.dropout < 1);
    lora_close(&lora);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FuzzBytes rest = {data, size};
    read_model(fuzz_next_part(&rest));
    if (rest.size > 0)
        read_adapter(rest);
    return 0;
}
