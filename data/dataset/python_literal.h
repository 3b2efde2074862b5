/* pandas and datasets save a list in a table's cell as Python prints it: [{'role': 'user', 'name': None}]. */
#pragma once

#include "data/span.h"

/* Appends `text` respelt as JSON. What is JSON already keeps its meaning, and what is neither stays wrong. */
void python_literal_as_json(Span text, SpanBuffer *json);
