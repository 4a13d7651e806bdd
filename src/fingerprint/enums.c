#include "fingerprint/enums.h"

#include "fingerprint/fingerprint.h"
#include "fingerprint/modules.h"
#include "fingerprint/origins.h"
#include "fingerprint/plan.h"
#include "fingerprint/reads.h"

#define NAMED_VALUE(name) {#name, name}

static const struct {
    const char *name;
    long value;
} members[] = {
    NAMED_VALUE(STEP_HIDDEN),    NAMED_VALUE(STEP_ATTRIBUTE),
    NAMED_VALUE(STEP_INDEX),     NAMED_VALUE(STEP_KEY),
    NAMED_VALUE(STEP_GLOBAL),    NAMED_VALUE(STEP_CLOSURE),
    NAMED_VALUE(STEP_IMPORTED),  NAMED_VALUE(STEP_ARGUMENT),
    NAMED_VALUE(SCOPE_ANY),      NAMED_VALUE(SCOPE_TORCH),
    NAMED_VALUE(SCOPE_CODE),     NAMED_VALUE(SCOPE_UNSEEN),
    NAMED_VALUE(SCOPE_NONE),     NAMED_VALUE(PLAN_REDUCE),
    NAMED_VALUE(PLAN_STATE),     NAMED_VALUE(PLAN_ATTRIBUTES),
    NAMED_VALUE(PLAN_MODULE),    NAMED_VALUE(PLAN_TENSOR),
    NAMED_VALUE(PLAN_ARRAY),     NAMED_VALUE(PLAN_STREAM),
    NAMED_VALUE(PLAN_IGNORE),    NAMED_VALUE(OP_OTHER),
    NAMED_VALUE(OP_PADDING),     NAMED_VALUE(OP_EXTENDED_ARG),
    NAMED_VALUE(OP_GLOBAL),      NAMED_VALUE(OP_GLOBAL_SHIFTED),
    NAMED_VALUE(OP_ATTRIBUTE),   NAMED_VALUE(OP_ATTRIBUTE_SHIFTED),
    NAMED_VALUE(OP_CONSTANT),    NAMED_VALUE(OP_SMALL_INT),
    NAMED_VALUE(OP_IMPORT),      NAMED_VALUE(ROLE_NONE),
    NAMED_VALUE(ROLE_IGNORED),   NAMED_VALUE(ROLE_MEMBERS),
    NAMED_VALUE(ROLE_HOOKS),     NAMED_VALUE(ROLE_OPTIONAL),
    NAMED_VALUE(ORIGIN_MAIN),    NAMED_VALUE(ORIGIN_USER),
    NAMED_VALUE(ORIGIN_LIBRARY), NAMED_VALUE(ORIGIN_TORCH),
    NAMED_VALUE(TAG_ATOM),       NAMED_VALUE(TAG_CODE),
    NAMED_VALUE(TAG_COMPILED),   NAMED_VALUE(TAG_SURROUNDED),
    NAMED_VALUE(TAG_SET),        NAMED_VALUE(TAG_FROZENSET),
    NAMED_VALUE(TAG_DICT),       NAMED_VALUE(TAG_ORDERED_DICT),
    NAMED_VALUE(TAG_LIST),       NAMED_VALUE(TAG_TUPLE),
};

int add_enums(PyObject *module)
{
    for (size_t i = 0; i < sizeof members / sizeof members[0]; i++) {
        if (PyModule_AddIntConstant(module, members[i].name, members[i].value) < 0) {
            return -1;
        }
    }
    return 0;
}
