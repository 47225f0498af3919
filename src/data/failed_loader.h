/* Remembers the loaders that could not be made, since their NULL looks like "no loader". */
#ifndef KILN_DATA_FAILED_LOADER_H
#define KILN_DATA_FAILED_LOADER_H

#include <kiln/base.h>
#include <pthread.h>

/* The last error is why this thread could not make a loader. */
void kn_note_failed_loader(void);

/* This thread has freed a NULL, and so is done with one such loader. */
void kn_forget_failed_loader(void);

/* If the thread has such a loader: fails with its cause, and forgets all of the thread's. */
kn_status kn_raise_failed_loader(pthread_t thread);

#endif
