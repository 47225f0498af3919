/* Makes templates and their instances. An instance takes its numbers from the request's key and
 * from the decompositions, which run again where their shapes changed, and works the facts out on
 * them. It fits if each test comes out as before. */
#include "compile/template/template.h"

#include "base/settings.h"
#include "compile/passes.h"
#include "compile/template/trace.h"
#include "kernel/visit.h"

struct kn_template {
    kn_size_trace trace;
    kn_plan plan; /* its numbers are symbols, as are those of `needs`; its slots are not packed */
    kn_memory_needs needs;
    uint64_t recording_order; /* only under KILN_CHECK_TEMPLATES */
};

typedef struct instance {
    const kn_size_trace *trace;
    int64_t *given, *results; /* as the trace's; 0 until they are known */
    bool fits;
    kn_request *request;
    kn_words signature;
    kn_graph_key expansion;
} instance;

static void visit_plan_sizes(kn_plan *plan, kn_size_visitor *visit, void *context) {
    kn_program *program = &plan->program;
    for (int i = 0; i < program->kernel_count; i++)
        kn_visit_kernel_sizes(&program->kernels[i], visit, context);
    for (int i = 0; i < program->loop_count; i++) visit(context, &program->loops[i].trips, 1);
    for (int i = 0; i < program->derived_count; i++) visit(context, &program->derived[i].stride, 1);
}

static void replace_symbols(void *results, int64_t *sizes, int count) {
    for (int i = 0; i < count; i++) sizes[i] = kn_number_for(results, sizes[i]);
}

static kn_status fill_in(const kn_template *form, int64_t *results, const kn_target *target,
                         kn_plan *plan) {
    const size_t count = form->needs.elements.count;
    int64_t *elements = kn_alloc_copy(form->needs.elements.items, count, sizeof *elements);
    kn_status status = elements && kn_plan_copy(plan, &form->plan) ? KN_OK : KN_ERROR_MEMORY;
    if (status == KN_OK) {
        visit_plan_sizes(plan, replace_symbols, results);
        replace_symbols(results, elements, (int)count);
        status = kn_pack_slots(&form->needs, elements, &target->limits, plan);
    }
    kn_free(elements);
    return status;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static void require_symbols(void *unused, int64_t *sizes, int count) {
    for (int i = 0; i < count; i++) kn_resolve_symbols(unused, &(int64_t){sizes[i]}, 1);
}

kn_status kn_compile_with_template(kn_request *request, const kn_target *target,
                                   const kn_template *const *earlier, int earlier_count,
                                   kn_plan *plan, kn_template **made) {
    kn_template *form = kn_alloc(1, sizeof *form);
    *made = NULL;
    if (!form) return KN_ERROR_MEMORY;
    const kn_traced_graph *earlier_requests[KN_MAX_TEMPLATES];
    for (int i = 0; i < earlier_count; i++) earlier_requests[i] = earlier[i]->trace.graphs.items;
    kn_size_trace_begin(&form->trace, request, earlier_requests, earlier_count);
    kn_status status = kn_compile_symbolic(request, target, &form->plan, &form->needs);
    if (status == KN_OK) {
        visit_plan_sizes(&form->plan, require_symbols, NULL);
        require_symbols(NULL, form->needs.elements.items, (int)form->needs.elements.count);
    }
    kn_size_trace_end(&form->trace);
    /* What exceeds a limit may yet be split, and a message needs the real sizes. */
    if (status == KN_ERROR_UNSUPPORTED || (status == KN_OK && form->trace.is_abandoned)) {
        kn_template_free(form);
        return kn_compile(request, target, plan);
    }
    if (status == KN_OK) status = fill_in(form, form->trace.results.items, target, plan);
    if (status != KN_OK) {
        kn_template_free(form);
        return status;
    }
    kn_log_plan(request, target, plan);
    if (kn_checks_templates()) form->recording_order = kn_hash_recording_order(request);
    *made = form;
    return KN_OK;
}

void kn_template_free(kn_template *form) {
    if (!form) return;
    kn_size_trace_free(&form->trace);
    kn_plan_free(&form->plan);
    kn_memory_needs_free(&form->needs);
    kn_free(form);
}

size_t kn_template_bytes(const kn_template *form) {
    return sizeof *form + kn_size_trace_bytes(&form->trace) + kn_plan_bytes(&form->plan) +
           kn_memory_needs_bytes(&form->needs);
}

/* Whether the tests that are plain C come out alike for both. */
static bool may_replace(int64_t number, int64_t other) {
    if (kn_size_is_fixed(number) || kn_size_is_fixed(other)) return number == other;
    return (number < 0) == (other < 0);
}

/* The key may have more equal shapes than the traced graph, but not fewer. */
static void give_numbers(instance *self, const kn_traced_graph *graph, const kn_graph_key *key) {
    size_t end = graph->first_number;
    for (size_t i = 0; self->fits && i < key->mentions.count; i++) {
        const kn_described_list *list = &key->lists.items[key->mentions.items[i]];
        const int64_t *number = (const int64_t *)key->numbers.items + list->first_number;
        const size_t first = graph->places[i];
        for (size_t place = first; place < first + list->count; place++, number++) {
            if (place == end) {
                self->given[end++] = *number;
                self->fits &= may_replace((int64_t)self->trace->given.items[place], *number);
            }
            self->fits &= self->given[place] == *number;
        }
    }
}

/* It passes over the facts that are known, and those whose operands are not. */
static void follow_facts(instance *self) {
    const int64_t *fact = (const int64_t *)self->trace->facts.words.items;
    for (size_t i = 0; self->fits && i < self->trace->results.count; i++, fact += KN_FACT_WORDS) {
        const kn_size_op op = (kn_size_op)fact[KN_FACT_OP];
        int64_t a = fact[KN_FACT_FIRST], b = 0;
        if (self->results[i]) continue;
        if (op == KN_SIZE_GIVEN) {
            a = self->given[a];
            if (!a) continue;
        } else if (op != KN_SIZE_LITERAL) {
            a = kn_number_for(self->results, a);
            b = kn_number_for(self->results, fact[KN_FACT_SECOND]);
            if (!a || !b) continue;
        }
        self->results[i] = kn_apply_size_op(op, a, b);
        self->fits = may_replace(self->trace->results.items[i], self->results[i]);
    }
}

static void keep_expansion(instance *self, int number) {
    const kn_traced_graph *all = self->trace->graphs.items;
    for (size_t i = 0, place = all[number].first_number; i < all[number].number_count; i++, place++)
        self->given[place] = (int64_t)self->trace->given.items[place];
    for (int i = number + 1; i <= all[number].last_child; i++) {
        if (all[i].parent == number) keep_expansion(self, i);
    }
}

static kn_status follow_expansions(instance *self, int parent, size_t first_node);

static kn_status compare_expansion(instance *self, int number, const kn_open_expansion *open) {
    const kn_traced_graph *before = &self->trace->graphs.items[number];
    const kn_graph_key *key = &self->expansion;
    if (!kn_describe_expansion(self->request, open, &self->expansion, NULL)) return KN_ERROR_MEMORY;
    self->fits = kn_words_equal(&before->structure, key->structure.items, key->structure.count);
    give_numbers(self, before, key);
    return follow_expansions(self, number, open->first_node);
}

static kn_status follow_expansions(instance *self, int parent, size_t first_node) {
    const kn_traced_graph *all = self->trace->graphs.items;
    for (int i = parent + 1; self->fits && i <= all[parent].last_child; i++) {
        if (all[i].parent != parent) continue;
        const kn_node *composite = self->request->nodes.items[first_node + all[i].position];
        if (!kn_write_signature(composite, &self->signature)) return KN_ERROR_MEMORY;
        if (kn_words_equal(&self->signature, all[i].signature.items, all[i].signature.count)) {
            keep_expansion(self, i);
            continue;
        }
        kn_open_expansion open;
        kn_status status = kn_expansion_open(&open, self->request, composite);
        if (status == KN_OK) status = compare_expansion(self, i, &open);
        kn_expansion_close(&open, self->request);
        KN_TRY(status);
    }
    return KN_OK;
}

static void follow_offers(instance *self, const kn_target *target) {
    for (size_t i = 0; self->fits && i < self->trace->offers.count; i++) {
        kn_traced_offer offer = self->trace->offers.items[i];
        kn_visit_claim_sizes(&offer.claim, replace_symbols, self->results);
        self->fits = target->claims(target->device, &offer.claim) == offer.is_taken;
    }
}

kn_status kn_instantiate(const kn_template *form, kn_request *request, const kn_graph_key *key,
                         const kn_target *target, kn_plan *plan, bool *fits) {
    const kn_size_trace *trace = &form->trace;
    int64_t *numbers = kn_alloc(trace->given.count + trace->results.count, sizeof *numbers);
    if (!numbers) return KN_ERROR_MEMORY;
    instance self = {.trace = trace,
                     .given = numbers,
                     .results = numbers + trace->given.count,
                     .fits = true,
                     .request = request};
    give_numbers(&self, trace->graphs.items, key);
    /* Most templates that do not fit are found out here, before any decomposition runs. */
    follow_facts(&self);
    kn_status status = follow_expansions(&self, 0, 0);
    if (status == KN_OK) {
        follow_facts(&self);
        follow_offers(&self, target);
        status = kn_distinct_sets_check(&trace->distinct, self.results, &self.fits);
    }
    *fits = status == KN_OK && self.fits;
    if (*fits) status = fill_in(form, self.results, target, plan);
    kn_free(numbers);
    kn_free(self.signature.items);
    kn_graph_key_free(&self.expansion);
    if (status != KN_OK || !*fits || !kn_checks_templates()) return status;
    /* The compiler follows the order of the user's calls, which is no part of the key. */
    return form->recording_order == kn_hash_recording_order(request)
               ? kn_check_instance(request, target, plan)
               : KN_OK;
}
