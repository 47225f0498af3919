/* The lock that keeps two runs out of one folder. It ends with the process that took it, even if
 * forked children live on. */
#ifndef KILN_TRAIN_RUN_FOLDER_LOCK_H
#define KILN_TRAIN_RUN_FOLDER_LOCK_H

#include <kiln/base.h>

/* A zeroed one is not held. One that is held must not move. */
typedef struct kn_folder_lock {
    bool is_held;
    int descriptor;
    struct kn_folder_lock *next;
} kn_folder_lock;

/* Makes the file at `path` if it is missing, and never writes to it. False with errno set on
 * failure: EWOULDBLOCK if another has the lock. A file system without locks is no failure. */
bool kn_folder_lock_take(kn_folder_lock *lock, const char *path);
void kn_folder_lock_release(kn_folder_lock *lock);

#endif
