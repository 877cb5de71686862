// What the mock driver offers beyond CUDA's interface.
#pragma once

#include <cstdint>

extern "C" {

// Each waits for the device's work so far, on a real GPU.
long mock_copies_to_host();

// Whether the stream belongs to the calling thread's current device.
bool mock_is_current(void* stream);

// Calls visit(start, bytes, writable) for the memory of that device.
void mock_for_each_allocation(void (*visit)(const void*, int64_t, bool));
}
