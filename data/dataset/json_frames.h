/* A whole table as one JSON object, as pandas and a dictionary of lists write it. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* A new array of the records in `frame`, or null if it is no such table. These are:
 *   {"text": {"0": "a", "1": "b"}}                       orient="columns", which is pandas' default
 *   {"0": {"text": "a"}, "1": {"text": "b"}}             orient="index"
 *   {"columns": ["text"], "data": [["a"], ["b"]]}        orient="split"
 *   {"schema": {"fields": ...}, "data": [{"text": "a"}]} orient="table"
 *   {"text": ["a", "b"]}                                 a dictionary of lists, if `takes_lists` */
json_t *records_of_frame(json_t *frame, bool takes_lists);
