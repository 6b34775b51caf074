/* One block's threads, taking turns on one thread of the CPU. */
#pragma once

#include <stdio.h>
#include <ucontext.h>

static struct {
    unsigned x;
} threadIdx, blockIdx, gridDim;

/* A lambda that lives elsewhere. */
template <class Result> struct Borrowed {
    const void *lambda;
    Result (*call)(const void *);

    template <class Lambda> void operator=(const Lambda &other) {
        lambda = &other;
        call = [](const void *own) { return (*static_cast<const Lambda *>(own))(); };
    }
    Result operator()() const { return call(lambda); }
};

struct Fibre {
    ucontext_t context;
    Borrowed<bool> may_go_on;
    bool has_ended;
    char stack[1 << 17];
};

static Fibre fibres[THREADS];
static ucontext_t scheduler;

[[noreturn]] inline void fail(const char *fault) {
    fprintf(stderr, "emulated GPU, block %u: %s\n", blockIdx.x, fault);
    __builtin_abort();
}

template <class Condition> void wait_until(Condition condition) {
    if (condition()) return;
    fibres[threadIdx.x].may_go_on = condition;
    swapcontext(&fibres[threadIdx.x].context, &scheduler);
}

/* Waits for the rest of this thread's warp, or of its block. */
inline void meet(unsigned size) {
    static unsigned long arrivals[2][THREADS];
    unsigned long &count = arrivals[size == THREADS][threadIdx.x / size];
    unsigned long everyone = count++ / size * size + size;
    wait_until([&] { return count >= everyone; });
}

template <class Work> void run_block(Work work) {
    static Borrowed<void> body;
    auto always = [] { return true; };
    body = work;
    for (Fibre &fibre : fibres) {
        getcontext(&fibre.context);
        fibre.context.uc_stack = {fibre.stack, 0, sizeof fibre.stack};
        fibre.context.uc_link = &scheduler;
        fibre.may_go_on = always;
        fibre.has_ended = false;
        makecontext(&fibre.context, [] { body(), fibres[threadIdx.x].has_ended = true; }, 0);
    }
    for (int running = THREADS; running;) {
        bool has_moved = false;
        for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) {
            Fibre &fibre = fibres[threadIdx.x];
            if (fibre.has_ended || !fibre.may_go_on()) continue;
            swapcontext(&scheduler, &fibre.context);
            running -= fibre.has_ended;
            has_moved = true;
        }
        if (!has_moved) fail("its threads wait for each other");
    }
}
