// One launch as a program: sanitized KERNEL BLOCKS THREADS. It reads the arguments and then each
// pointer's size and bytes, and writes those bytes back after the launch.
#include <cstdio>
#include <cstdlib>

#include "host.cpp"

int main(int, char** words) {
  Arguments given;
  if (!fread(&given, sizeof given, 1, stdin)) return 1;
  std::vector<std::vector<char>> buffers(offsetof(Arguments, weights_apart) / sizeof(void*));
  for (size_t n = 0; n < buffers.size(); n++) {
    long long size;
    if (!fread(&size, sizeof size, 1, stdin)) return 1;
    buffers[n].resize(size);
    char* start = buffers[n].data();
    if (size && !fread(start, size, 1, stdin)) return 1;
    std::memcpy(reinterpret_cast<char*>(&given) + n * sizeof start, &start, sizeof start);
  }
  run(words[1], 0, atoi(words[2]), atoi(words[3]), &given);
  for (const auto& buffer : buffers) {
    if (!buffer.empty()) fwrite(buffer.data(), buffer.size(), 1, stdout);
  }
}
