/* Walks the class folders in sorted order and collects the files of the wanted kind. Hidden entries
 * are skipped; a cycle of links or an unreadable format is an error. */
#include "data/formats/folder.h"

#include "base/error.h"
#include "data/formats/text_file.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* The folders above the one being listed, to see a link that leads back to one. */
typedef struct ancestor {
    dev_t device;
    ino_t inode;
    const struct ancestor *parent;
} ancestor;

static bool is_hidden(const char *name) {
    return name[0] == '.' || strcmp(name, "__MACOSX") == 0;
}

static bool has_extension(const char *name, const char *const *extensions) {
    const char *dot = strrchr(name, '.');
    return dot && kn_is_one_of(dot, extensions);
}

/* The paths of the entries, sorted. */
static kn_status list_entries(const char *path, kn_string_list *entries) {
    DIR *folder = opendir(path);
    if (!folder) return kn_fail_errno("open the folder", path);
    kn_status status = KN_OK;
    while (status == KN_OK) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry && errno != 0) status = kn_fail_errno("list", path);
        if (!entry) break;
        if (is_hidden(entry->d_name)) continue;
        status = kn_strings_adopt(entries, kn_join_path(path, entry->d_name, ""));
    }
    closedir(folder);
    kn_strings_sort(entries);
    return status;
}

/* Downloads often have no extension. */
static bool starts_like(const char *path, const kn_file_kind *kind) {
    const char *slash = strrchr(path, '/');
    if (strchr(slash ? slash : path, '.')) return false;
    char head[12];
    FILE *file = fopen(path, "rbe");
    const bool matches = file && fread(head, sizeof head, 1, file) && kind->has_signature(head);
    if (file) fclose(file);
    return matches;
}

static kn_status take(kn_string_list *paths, const char *path, const kn_file_kind *kind) {
    if (has_extension(path, kind->unreadable)) {
        return kn_fail(KN_ERROR_FORMAT,
                       "%s: this format cannot be read; move the file away, or convert it to %s",
                       path, kind->extensions[0]);
    }
    const bool wanted = has_extension(path, kind->extensions) || starts_like(path, kind);
    return wanted ? kn_strings_add_copy(paths, path) : KN_OK;
}

/* Adds `path` if it is a wanted file, and the wanted files below it if it is a folder. */
static kn_status collect(kn_string_list *paths, const char *path, const kn_file_kind *kind,
                         const ancestor *parent) {
    struct stat facts;
    if (stat(path, &facts) != 0) {
        const bool dangling = parent && errno == ENOENT && !has_extension(path, kind->extensions);
        return dangling ? KN_OK : kn_fail_errno("open", path);
    }
    if (!S_ISDIR(facts.st_mode)) return S_ISREG(facts.st_mode) ? take(paths, path, kind) : KN_OK;
    const ancestor here = {facts.st_dev, facts.st_ino, parent};
    for (; parent; parent = parent->parent) {
        if (parent->device != here.device || parent->inode != here.inode) continue;
        return kn_fail(KN_ERROR_IO, "%s: links to a folder that holds it", path);
    }
    kn_string_list entries = {0};
    kn_status status = list_entries(path, &entries);
    for (size_t i = 0; status == KN_OK && i < entries.count; i++) {
        status = collect(paths, entries.items[i], kind, &here);
    }
    kn_strings_free(&entries);
    return status;
}

static kn_status collect_some(kn_string_list *paths, const char *path, const kn_file_kind *kind) {
    const size_t before = paths->count;
    KN_TRY(collect(paths, path, kind, NULL));
    if (paths->count > before) return KN_OK;
    kn_names endings = {kind->extensions, 0};
    while (kind->extensions[endings.count]) endings.count++;
    return kn_fail(KN_ERROR_FORMAT, "%s: holds no file that ends in %s", path,
                   KN_NAMES_TEXT(endings));
}

static kn_status add_class(kn_folder *self, const char *path, const kn_file_kind *kind,
                           kn_names given) {
    const char *name = strrchr(path, '/') + 1;
    const int64_t label = given.count ? kn_names_find(given, name) : (int64_t)self->classes.count;
    if (label < 0) {
        return kn_fail(KN_ERROR_FORMAT, "%s: is none of the classes %s", path,
                       KN_NAMES_TEXT(given));
    }
    if (given.count == 0) KN_TRY(kn_strings_add_copy(&self->classes, name));
    KN_TRY(collect_some(&self->paths, path, kind));
    while (self->labels.count < self->paths.count) {
        if (!KN_PUSH(self->labels, label)) return KN_ERROR_MEMORY;
    }
    return KN_OK;
}

static kn_status add_classes(kn_folder *self, const char *path, const kn_file_kind *kind,
                             kn_names given) {
    KN_TRY(kn_check_names(given, "classes"));
    for (int64_t i = 0; i < given.count; i++) {
        KN_TRY(kn_strings_add_copy(&self->classes, given.items[i]));
    }
    kn_string_list entries = {0};
    kn_status status = list_entries(path, &entries);
    for (size_t i = 0; status == KN_OK && i < entries.count; i++) {
        struct stat facts;
        if (stat(entries.items[i], &facts) != 0) {
            status = kn_fail_errno("open", entries.items[i]);
        } else if (S_ISDIR(facts.st_mode)) {
            status = add_class(self, entries.items[i], kind, given);
        }
    }
    kn_strings_free(&entries);
    if (status != KN_OK || self->paths.count > 0) return status;
    return kn_fail(KN_ERROR_FORMAT,
                   "%s: has no subfolders; put the files of each class into a folder of its name",
                   path);
}

kn_folder *kn_folder_open(const char *path, const kn_file_kind *kind,
                          const kn_folder_options *options) {
    if (!path) {
        kn_fail(KN_ERROR_ARGUMENT, "the path of a data folder is NULL");
        return NULL;
    }
    kn_folder *self = kn_alloc(1, sizeof *self);
    if (!self) return NULL;
    const kn_status status = options->unlabeled ? collect_some(&self->paths, path, kind)
                                                : add_classes(self, path, kind, options->classes);
    if (status == KN_OK) return self;
    kn_folder_free(self);
    return NULL;
}

void kn_folder_free(void *folder) {
    kn_folder *self = folder;
    kn_strings_free(&self->paths);
    kn_strings_free(&self->classes);
    kn_free(self->labels.items);
    kn_free(self);
}

static kn_status read_file(const kn_dataset *dataset, kn_item_request request) {
    const kn_folder *self = dataset->state;
    if (self->labels.count > 0) {
        *(int64_t *)request.fields[dataset->field_count - 1] = self->labels.items[request.index];
    }
    return self->read(dataset, self, self->paths.items[request.index], request);
}

kn_dataset *kn_folder_finish(const char *caller, kn_folder *folder, const kn_field *fields,
                             int field_count) {
    const kn_names classes = kn_names_of(&folder->classes);
    kn_field all[KN_MAX_FIELDS];
    memcpy(all, fields, (size_t)field_count * sizeof *all);
    all[field_count] = (kn_field){"label", KN_I64, KN_SCALAR_SHAPE, classes.items, classes.count};
    return kn_dataset_new(&(kn_dataset_recipe){.caller = caller,
                                               .length = (int64_t)folder->paths.count,
                                               .fields = all,
                                               .field_count = field_count + (classes.count > 0),
                                               .read = read_file,
                                               .state = folder,
                                               .free_state = kn_folder_free});
}

const char *kn_dataset_item_path(const kn_dataset *dataset, int64_t index) {
    if (!dataset || dataset->read != read_file || index < 0 || index >= dataset->length)
        return NULL;
    return ((const kn_folder *)dataset->state)->paths.items[index];
}
