/* Where the hub's cache and token are, by the rules of Hugging Face's own client. */
#ifndef KILN_HUB_SETTINGS_H
#define KILN_HUB_SETTINGS_H

#include "base/text.h"

/* Whether an environment variable says yes. */
bool kn_hub_flag(const char *name);

/* Both append to an empty text. `given` is the caller's choice, or NULL. The token may stay empty.
 */
kn_status kn_hub_cache(const char *given, kn_text *cache);
kn_status kn_hub_token(const char *given, kn_text *token);

#define KN_URL_PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"

#endif
