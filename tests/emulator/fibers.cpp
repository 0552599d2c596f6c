// Runs the threads of each block as fibers, each until it waits or ends. So that a missing barrier
// shows, a warp gets as far ahead of the others as it can, and every other block runs backwards.
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include "shim.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

void* dynamic_shared;

namespace {

constexpr int MOST_THREADS = 1024, STACK_BYTES = 1 << 18;

struct Barrier {
  int members, waiting, round;

  void release_if_full() {
    if (waiting && waiting == members) waiting = 0, ++round;
  }
};

struct Fiber {
  void* resume[5];
  bool started, done;
  const int* watched;  // it waits for as long as this holds `value`
  int value;
};

Fiber fibers[MOST_THREADS];
Barrier block_barrier, team_barrier, warp_barriers[MOST_THREADS / 32];
alignas(16) char lanes[MOST_THREADS / 32][2][32 * 32];
void* scheduler[5];
void (*body)();
int current;
bool backwards;

// The builtins switch stacks with no system call, and the sanitizer does not intercept them.
__attribute__((noinline)) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) void pass(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void wait(Barrier& barrier) {
  const int round = barrier.round;
  ++barrier.waiting;
  barrier.release_if_full();
  wait_while(&barrier.round, round);
}

void fiber_main() {
  for (Fiber& fiber = fibers[current];; pass(fiber.resume, scheduler)) {
    body();
    fiber.done = true;
    Barrier* barriers[] = {&block_barrier, &warp_barriers[current / 32]};
    for (Barrier* barrier : barriers) --barrier->members, barrier->release_if_full();
  }
}

__attribute__((noinline)) void start(Fiber& fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&context, fiber_main, 0);
  fiber.started = true;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Calls `run` for each number from `first` up to `end`, and tells whether any of them moved.
template <class Run>
bool in_turn(int first, int end, Run run) {
  bool moved = false;
  for (int i = first; i < end; ++i) moved |= run(backwards ? first + end - 1 - i : i);
  return moved;
}

bool run_thread(unsigned t) {
  Fiber& fiber = fibers[t];
  if (fiber.done || (fiber.watched && *fiber.watched == fiber.value)) return false;
  current = t, fiber.watched = nullptr;
  threadIdx = {t % blockDim.x, t / blockDim.x % blockDim.y, t / (blockDim.x * blockDim.y)};
  if (fiber.started) pass(scheduler, fiber.resume);
  else start(fiber);
  return true;
}

void run_block(int threads) {
  const auto lanes_of = [&](int warp) { return threads - 32 * warp < 32 ? threads - 32 * warp : 32; };
  const auto run_warp = [&](int warp) {
    bool moved = false;
    while (in_turn(32 * warp, 32 * warp + lanes_of(warp), run_thread)) moved = true;
    return moved;
  };
  const int warps = (threads + 31) / 32;
  block_barrier = {threads, 0, 0}, team_barrier = {};
  for (int warp = 0; warp < warps; ++warp) warp_barriers[warp] = {lanes_of(warp), 0, 0};
  for (int t = 0; t < threads; ++t) fibers[t].done = false, fibers[t].watched = nullptr;
  while (block_barrier.members) {
    if (!in_turn(0, warps, run_warp)) fputs("deadlock: threads wait at different barriers\n", stderr), abort();
  }
  backwards = !backwards;
}

}  // namespace

void wait_while(const int* watched, int value) {
  Fiber& fiber = fibers[current];
  fiber.watched = watched, fiber.value = value;
  pass(fiber.resume, scheduler);
}

void sync_team(int threads) {
  team_barrier.members = threads;
  wait(team_barrier);
}

const void* exchange_bytes(const void* value, int size) {
  Barrier& barrier = warp_barriers[current / 32];
  char* values = lanes[current / 32][barrier.round % 2];
  memcpy(values + current % 32 * size, value, size);
  wait(barrier);
  return values;
}

void run_grid(const unsigned* grid, const unsigned* block, long shared_bytes, void (*kernel)()) {
  gridDim = {grid[0], grid[1], grid[2]}, blockDim = {block[0], block[1], block[2]};
  body = kernel;
  posix_memalign(&dynamic_shared, 1024, shared_bytes);
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z) {
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        memset(dynamic_shared, 0xff, shared_bytes);
        run_block(block[0] * block[1] * block[2]);
      }
    }
  }
  free(dynamic_shared);
}

}  // namespace emulator

void __syncthreads() { emulator::wait(emulator::block_barrier); }
