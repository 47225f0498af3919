/* Opening a sound with libsndfile. */
#ifndef KILN_DATA_FORMATS_WAV_H
#define KILN_DATA_FORMATS_WAV_H

#include <sndfile.h>

/* NULL, with the error set, on failure. With SFM_READ it takes the descriptor over. */
SNDFILE *kn_wav_open(const char *path, int descriptor, int mode, SF_INFO *info);

#endif
