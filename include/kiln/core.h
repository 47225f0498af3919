/* Everything in libkiln-core: tensors, autodiff, layers and optimizers. */
#ifndef KILN_CORE_H
#define KILN_CORE_H

#include <kiln/activation.h>
#include <kiln/allocator.h>
#include <kiln/attention.h>
#include <kiln/autodiff.h>
#include <kiln/base.h>
#include <kiln/conv.h>
#include <kiln/create.h>
#include <kiln/custom.h>
#include <kiln/debug.h>
#include <kiln/decomposition.h>
#include <kiln/device.h>
#include <kiln/elementwise.h>
#include <kiln/embedded.h>
#include <kiln/embedding.h>
#include <kiln/experts.h>
#include <kiln/index.h>
#include <kiln/init.h>
#include <kiln/layers.h>
#include <kiln/linalg.h>
#include <kiln/lora.h>
#include <kiln/loss.h>
#include <kiln/module.h>
#include <kiln/norm.h>
#include <kiln/optim.h>
#include <kiln/pool.h>
#include <kiln/quantize.h>
#include <kiln/recurrent.h>
#include <kiln/reduce.h>
#include <kiln/scan.h>
#include <kiln/schedule.h>
#include <kiln/scope.h>
#include <kiln/settings.h>
#include <kiln/shape.h>
#include <kiln/signal.h>
#include <kiln/sort.h>
#include <kiln/tensor.h>
#include <kiln/transformer.h>
#include <kiln/variable.h>
#include <kiln/vision.h>

#endif
