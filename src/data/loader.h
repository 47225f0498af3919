/* What the tensor side of a loader needs from the host side. */
#ifndef KILN_DATA_LOADER_H
#define KILN_DATA_LOADER_H

#include <kiln/loader.h>

kn_device kn_loader_device(const kn_loader *loader);

#endif
