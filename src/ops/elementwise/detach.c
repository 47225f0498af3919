/* Stop-gradient: the same value, with no gradient flowing back through it. */
#include "ops/support.h"

kn_tensor kn_detach(kn_tensor x) {
    kn_node *node = kn_input(__func__, x);
    return node ? kn_adopt(kn_detached(node)) : kn_failed();
}
