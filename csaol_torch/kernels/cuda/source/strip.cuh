// A block's part of an image, and the way of its lines from global memory and back.
//
// A block reads LANES lanes. The last SIDE_HALO of them start no whole patch, and the first
// as many lack what their left neighbours send, so it writes only those in between. In the same way
// it starts DOWN_TAPS − 1 rows above its band, and reads as many below it.
#pragma once
#include "axis.cuh"
#include "memory.cuh"

constexpr int TOP_HALO = DOWN_TAPS - 1;
constexpr int OWNED_LANES = LANES - 2 * SIDE_HALO;
// Unmixed, a thread reads only its own plane, and that of the shared mean.
constexpr int READS = MIXES ? INPUTS : 1 + SHARED_MEAN;
constexpr int WRITES = (INPUTS + PLANES - 1) / PLANES;

// One pixel of an input. It is fetched a row early and used late, which hides the memory's delay.
struct Fetched {
  float x = 0, removed = 0, gradient = 0;
  INLINE float of(int source) const { return source ? gradient : STEP ? x - removed : x; }
};

struct Strip {
  const Arguments& given;
  const Axis rows, columns;
  Thread thread;
  int item, top;  // an image or a layer, and the band's first row in the order of the sweep
  int column[ACROSS_STRIDE], column_source[ACROSS_STRIDE];
  bool owns, has_patch;
  float by_input_mixer[WRITES][LINES] = {};

  INLINE explicit Strip(const Arguments& a) : given(a), rows(rows_of(a)), columns(columns_of(a)) {
    const int strip = blockIdx.x % given.strips, band = blockIdx.x / given.strips % given.bands;
    item = blockIdx.x / given.strips / given.bands;
    top = band * given.band_rows;
    thread.plane = PLANES > 1 ? threadIdx.x / LANES : 0;
    thread.lane = threadIdx.x % LANES;
    const int lane = strip * OWNED_LANES + thread.lane - SIDE_HALO;
    EACH(part, ACROSS_STRIDE) {
      column[part] = columns.position(lane * ACROSS_STRIDE + part);
      column_source[part] = columns.source(column[part]);
    }
    has_patch = columns.starts_patch(column[0]) && thread.lane < LANES - SIDE_HALO;
    if constexpr (VOLUME) has_patch = has_patch && slice() < given.slices;
    owns = SIDE_HALO <= thread.lane && thread.lane < LANES - SIDE_HALO;
  }

  // Turn n reads row top − TOP_HALO + n, and finishes the row TOP_HALO above that one.
  INLINE int turns() const { return given.band_rows + 2 * TOP_HALO; }
  INLINE int image() const { return VOLUME ? item / given.layers : item; }
  INLINE int slice() const { return slices_of(given).at_count(item % given.layers); }
  INLINE Offset plane_size() const { return Offset(given.height) * given.width; }

  INLINE void fill_shared_memory() const {
    take_weights(given.weights + image() * given.weights_apart);
    for (int turn = threadIdx.x; turn <= turns(); turn += THREADS) {
      const int position = rows.position(top - TOP_HALO + turn);
      shared.row_positions[turn] = position;
      shared.row_sources[turn] = rows.source(position);
    }
    for (int input = threadIdx.x; input < INPUTS; input += THREADS) {
      Offset plane = Offset(item) * INPUTS + input;
      if constexpr (VOLUME) {
        const int source = slices_of(given).source(slice() + input * given.dilation);
        plane = Offset(image()) * given.slices + source;
      }
      shared.input_starts[input] = plane * plane_size();
    }
    if constexpr (BACKWARD) {
      for (int n = thread.lane; n < WEIGHTS; n += LANES) shared.sums[thread.plane][n] = 0;
    }
  }

  INLINE Fetched fetch(int turn, int input, int part) const {
    Fetched pixel;
    const int row = shared.row_sources[turn];
    if (row != NOWHERE && column_source[part] != NOWHERE) {
      const Offset line = shared.input_starts[input] + Offset(row) * given.width;
      const Offset place = line + column_source[part];
      pixel.x = load(given.x, place);
      if constexpr (STEP) pixel.removed = given.removed[place];
      if constexpr (BACKWARD) pixel.gradient = load(given.gradient, place);
    }
    return pixel;
  }

  INLINE void fetch_line(int turn, Fetched (&pixels)[ACROSS_STRIDE][READS]) const {
    EACH(part, ACROSS_STRIDE) EACH(n, READS) {
      pixels[part][n] = fetch(turn, MIXES ? n : n ? PLANES : thread.plane, part);
    }
  }

  INLINE void share_line(int turn, const Fetched (&pixels)[ACROSS_STRIDE][READS]) const {
    EACH(part, ACROSS_STRIDE) EACH(source, SOURCES) EACH(is_mean, 1 + SHARED_MEAN) {
      if (is_mean && thread.plane > 0) continue;
      const int line = is_mean ? PLANES : thread.plane;
      float value = 0;
      if constexpr (MIXES) {
        EACH(n, INPUTS) value += shared.input_mixer[line][n] * pixels[part][n].of(source);
      } else {
        value = pixels[part][is_mean].of(source);
      }
      shared.lines[turn % SLOTS][source][line][part][thread.lane] = value;
    }
  }

  template <class Column>
  INLINE void send(int turn, const Column& column) const {
    EACH(stream, STREAMS) {
      auto& sent = shared.sent[turn % SENT_BUFFERS][stream][thread.plane];
      const float mean = column.finished_mean(stream);
      EACH(t, ACROSS_TAPS) {
        const float value = column.finished(stream, t) + (SHARED_MEAN ? 0.f : mean);
        sent[t][thread.lane] = has_patch ? value : 0.f;
      }
      if constexpr (SHARED_MEAN) sent[SENT - 1][thread.lane] = has_patch ? mean : 0.f;
    }
  }

  // All that a line gets at one of this lane's columns.
  INLINE float received(int turn, int stream, int line, int part) const {
    const auto& sent = shared.sent[turn % SENT_BUFFERS][stream];
    float total = 0;
    EACH(t, ACROSS_TAPS) {
      if (t % ACROSS_STRIDE != part) continue;
      const int sender = thread.lane - t / ACROSS_STRIDE;
      if (SHARED_MEAN && line == PLANES) {
        EACH(plane, PLANES) total += sent[plane][SENT - 1][sender];
      } else {
        total += sent[line][t][sender];
      }
    }
    return total;
  }

  // A lane's threads share out its inputs.
  INLINE void write_line(int turn) {
    const int row = shared.row_positions[turn - TOP_HALO];
    if (!owns || row == NOWHERE) return;
    EACH(part, ACROSS_STRIDE) EACH(n, WRITES) {
      const int input = thread.plane + n * PLANES;
      if (input >= INPUTS || column[part] == NOWHERE) continue;
      float value = 0;
      if constexpr (MIXES) {
        EACH(line, LINES) value += shared.input_mixer[line][input] * received(turn, 0, line, part);
      } else {
        value = received(turn, 0, input, part);
      }
      if constexpr (MIXES && BACKWARD) {
        const Fetched pixel = fetch(turn - TOP_HALO, input, part);
        EACH(line, LINES) EACH(stream, STREAMS) {
          by_input_mixer[n][line] += received(turn, stream, line, part) * pixel.of(stream);
        }
      }
      const Offset line = (Offset(item) * INPUTS + input) * rows.padded() + row;
      given.padded[line * columns.padded() + column[part]] = value;
    }
  }

  // The momentum's terms concern single pixels, which an image's blocks share out evenly.
  INLINE void tally_momentum() const {
    const int blocks = given.layers * given.bands * given.strips;
    const Offset pixels = thread.plane < CHANNELS ? plane_size() * given.slices : 0;
    const Offset start = (Offset(image()) * CHANNELS + thread.plane) * pixels;
    float by_kept = 0, by_momentum = 0;
    const Offset first = Offset(blockIdx.x % blocks) * LANES + thread.lane;
    for (Offset place = start + first; place < start + pixels; place += Offset(blocks) * LANES) {
      const float gradient = load(given.gradient, place);
      by_kept += gradient * given.removed[place];
      by_momentum -= gradient * given.previous[place];
    }
    const int channel = min(thread.plane, CHANNELS - 1);
    tally<2>(thread, [&](int n) { return n ? by_momentum : by_kept; },
             [&](int n) { return (n ? AT_MOMENTUM : AT_KEPT) + channel; });
  }

  INLINE void write_sums() {
    thread.counts = true;
    if constexpr (MIXES) {
      EACH(n, WRITES) {
        const int input = min(thread.plane + n * PLANES, INPUTS - 1);  // any others have zeros
        tally<LINES>(thread, [&](int line) { return by_input_mixer[n][line]; },
                     [&](int line) { return AT_INPUT_MIXER + line * INPUTS + input; });
      }
    }
    if constexpr (STEP) tally_momentum();
    for (int n = threadIdx.x; n < WEIGHTS; n += THREADS) {
      float total = 0;
      EACH(plane, PLANES) total += shared.sums[plane][n];
      given.sums[Offset(blockIdx.x) * WEIGHTS + n] = total;
    }
  }
};
