/* A node is written as its payload and then its children. A mutable node is written once, and
 * after that as its number. An immutable one is written out wherever it stands, so that sharing
 * does not show; once that text holds no first mention it never changes, and is reused. Long
 * texts are replaced by their digest, so time and memory stay linear. */
#include "fingerprint/encode.h"

#include "fingerprint/order.h"

enum { INLINE_SIZE = 512 };

typedef struct {
    size_t text;        /* of an immutable node, within `texts` */
    uint32_t text_size; /* 0 until it is settled */
    uint32_t number;    /* of a mutable node, from 1 */
    uint32_t frame;     /* its innermost place on the stack, from 1 */
    bool is_listed;     /* in the graph's `ordered` */
} Progress;

typedef struct {
    size_t start;
    uint32_t node, next_edge;
    uint32_t numbered;    /* how many nodes had a number when it was opened */
    uint32_t outer_frame; /* the node's Progress.frame before */
} Frame;

typedef struct {
    Graph *graph;
    Progress *progress;
    uint32_t numbered;
    Buffer output, texts, stack;
} Encoder;

typedef struct {
    uint64_t colour;
    uint32_t number;
    Edge edge;
} Member;

static int compare_members(const void *left, const void *right)
{
    const Member *a = left, *b = right;
    if (a->colour != b->colour) {
        return a->colour < b->colour ? -1 : 1;
    }
    return (a->number > b->number) - (a->number < b->number);
}

/* Of equal members, those already written are told apart by their numbers. */
static int sort_members(Encoder *encoder, const Node *set)
{
    Member *members = PyMem_Calloc(set->edge_count, sizeof *members);
    if (members == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    Edge *edges = edge_of(encoder->graph, set, 0);
    for (size_t i = 0; i < set->edge_count; i++) {
        members[i] = (Member){node_at(encoder->graph, edges[i].node)->colour,
                              encoder->progress[edges[i].node].number, edges[i]};
    }
    qsort(members, set->edge_count, sizeof *members, compare_members);
    for (size_t i = 0; i < set->edge_count; i++) {
        edges[i] = members[i].edge;
    }
    PyMem_Free(members);
    return 0;
}

static int write_marked(Encoder *encoder, int marker, uint64_t number)
{
    return buffer_add_byte(&encoder->output, marker) < 0
               ? -1
               : buffer_add_number(&encoder->output, number);
}

static int open_node(Encoder *encoder, uint32_t index)
{
    const Graph *graph = encoder->graph;
    const Node *node = node_at(graph, index);
    Progress *progress = &encoder->progress[index];
    /* A set that is open further out must keep the order that it is being written in. */
    if (is_unordered(node) && node->edge_count > 1 && progress->frame == 0 &&
        sort_members(encoder, node) < 0) {
        return -1;
    }
    if (graph->ordered != NULL && !progress->is_listed &&
        PyList_Append(graph->ordered, node->object) < 0) {
        return -1;
    }
    progress->is_listed = true;
    Frame frame = {encoder->output.size, index, 0, encoder->numbered, progress->frame};
    if (node->sharing == NODE_IDENTITY) {
        progress->number = ++encoder->numbered;
    }
    if (buffer_add(&encoder->stack, &frame, sizeof frame) < 0 ||
        write_marked(encoder, '(', node->payload_size) < 0 ||
        buffer_add(&encoder->output, graph->payloads.data + node->payload, node->payload_size) <
            0) {
        return -1;
    }
    progress->frame = (uint32_t)BUFFER_COUNT(encoder->stack, Frame);
    return buffer_add_number(&encoder->output, node->edge_count);
}

static int write_node(Encoder *encoder, uint32_t index)
{
    const Progress *progress = &encoder->progress[index];
    if (progress->number != 0) {
        return write_marked(encoder, '@', progress->number);
    }
    if (progress->text_size != 0) {
        return buffer_add(&encoder->output, encoder->texts.data + progress->text,
                          progress->text_size);
    }
    /* Opening it again would meet nothing new: write how far up the stack it is. */
    if (progress->frame != 0 &&
        BUFFER_ITEMS(encoder->stack, Frame)[progress->frame - 1].numbered == encoder->numbered) {
        return write_marked(encoder, '^', BUFFER_COUNT(encoder->stack, Frame) - progress->frame);
    }
    return open_node(encoder, index);
}

static int close_node(Encoder *encoder, Frame frame)
{
    Progress *progress = &encoder->progress[frame.node];
    Buffer *output = &encoder->output;
    encoder->stack.size -= sizeof frame;
    progress->frame = frame.outer_frame;
    if (output->size - frame.start > INLINE_SIZE &&
        (collapse(encoder->graph->state, output, frame.start) < 0 || PyErr_CheckSignals() < 0)) {
        return -1;
    }
    if (frame.numbered != encoder->numbered) {
        return 0;
    }
    progress->text = encoder->texts.size;
    progress->text_size = (uint32_t)(output->size - frame.start);
    return buffer_add(&encoder->texts, output->data + frame.start, progress->text_size);
}

int encode(Graph *graph, uint32_t root, uint8_t digest[DIGEST_SIZE])
{
    Encoder encoder = {.graph = graph,
                       .progress = PyMem_Calloc(node_count(graph), sizeof(Progress))};
    if (encoder.progress == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    bool ready = buffer_reserve(&encoder.texts, 1) == 0 && buffer_reserve(&encoder.stack, 1) == 0 &&
                 colour_sets(graph) == 0;
    int status = ready ? write_node(&encoder, root) : -1;
    while (status == 0 && encoder.stack.size > 0) {
        Frame *frame = BUFFER_ITEMS(encoder.stack, Frame) + BUFFER_COUNT(encoder.stack, Frame) - 1;
        const Node *node = node_at(graph, frame->node);
        status = frame->next_edge < node->edge_count
                     ? write_node(&encoder, edge_of(graph, node, frame->next_edge++)->node)
                     : close_node(&encoder, *frame);
    }
    if (status == 0) {
        status = digest_of(graph->state, encoder.output.data, encoder.output.size, digest);
    }
    buffer_free(&encoder.output);
    buffer_free(&encoder.texts);
    buffer_free(&encoder.stack);
    PyMem_Free(encoder.progress);
    return status;
}
