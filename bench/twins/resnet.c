/* ResNet-18 of any width, on images of many shapes. A step's size numbers a height and a width. */
#include "../models.h"
#include "families.h"
#include "parts.h"

enum { LEAST_SIDE = 33, SIDES = 50 };

static kn_module *resnet_new(const twin_sizes *sizes) {
    return resnet18_new_with(sizes->width, sizes->classes);
}

static twin_batch oblong_images(feed *source, const twin_sizes *sizes, int64_t size) {
    const int64_t height = LEAST_SIDE + size / SIDES, width = LEAST_SIDE + size % SIDES;
    twin_batch data = {.x = feed_images(source, sizes->batch, height, width)};
    data.y = feed_integers(source, KN_SHAPE(sizes->batch), sizes->classes);
    return data;
}

const twin_family resnet_family = {"resnet", resnet_new, oblong_images, .loss = classifier_loss};
