// One axis of an image: its padding, as in `core/padding.py`, its dilation, and its lattice, as in
// `lattice.py`.
#pragma once
#include "shape.cuh"

constexpr int NOWHERE = -1;

struct Axis {
  int size, taps, dilation, mode, stride, run, first;

  INLINE int reach() const { return (taps - 1) * dilation; }
  INLINE int before() const { return reach() / 2; }
  INLINE int padded() const { return size + reach(); }

  // A dilated filter combines only positions that leave the same remainder. So the sweep visits
  // all those of one remainder, then those of the next, and its filters see no dilation at all.
  // This gives the padded position that it visits at `index`. A patch that starts at a position
  // below `size` lies within one such chain. With a stride, a chain that starts off the lattice
  // comes one index late, so that the patches start at even indices.
  INLINE int position(int index) const {
    const int longest = (padded() + dilation - 1) / dilation;
    const int chain = stride > 1 ? (longest + 2) / 2 * 2 : longest;
    if (index < 0 || index >= chain * dilation) return NOWHERE;
    const int remainder = index / chain;
    const int found = remainder + (index % chain - !on_lattice(remainder)) * dilation;
    return 0 <= found && found < padded() ? found : NOWHERE;
  }

  INLINE bool on_lattice(int position) const { return stride == 1 || (position & run) == first; }

  INLINE bool starts_patch(int position) const {
    return 0 <= position && position < size && on_lattice(position);
  }

  // The lattice's position number `count`, and the way back.
  INLINE int at_count(int count) const {
    return stride == 1 ? count : first + count / run * stride * run + count % run;
  }
  INLINE int count_of(int position) const {
    return stride == 1 ? position : position / (stride * run) * run + position % run;
  }

  // The pixel that stands at a padded position.
  INLINE int source(int position) const {
    if (position == NOWHERE) return NOWHERE;
    const int pixel = position - before();
    if (0 <= pixel && pixel < size) return pixel;
    if (mode == ZEROS) return NOWHERE;
    if (mode == REPLICATE || size == 1) return pixel < 0 ? 0 : size - 1;
    if (mode == CIRCULAR) return (pixel % size + size) % size;
    const int repeated = mode == SYMMETRIC;
    const int period = 2 * (size - 1 + repeated);
    const int wrapped = (pixel < 0 ? -pixel - repeated : pixel) % period;
    return min(wrapped, period - repeated - wrapped);
  }

  // The sum of `value(position)` over all the padded positions at which a pixel stands.
  template <class Value>
  INLINE float sum_over_copies(int pixel, Value value) const {
    const bool near_border = pixel <= reach() || pixel >= size - 1 - reach();
    const int margins = near_border ? reach() : 0;
    float total = value(pixel + before());
#pragma unroll 1
    for (int n = 0; n < margins; n++) {
      const int position = n < before() ? n : n + size;
      if (source(position) == pixel) total += value(position);
    }
    return total;
  }
};

INLINE Axis slices_of(const Arguments& a) {
  return {a.slices, DEPTH_TAPS, a.dilation, a.mode, DEPTH_STRIDE, a.run, a.first_slice};
}

INLINE Axis rows_of(const Arguments& a) {
  return {a.height, DOWN_TAPS, a.dilation, a.mode, DOWN_STRIDE, a.run, a.first_row};
}

INLINE Axis columns_of(const Arguments& a) {
  return {a.width, ACROSS_TAPS, a.dilation, a.mode, ACROSS_STRIDE, a.run, a.first_column};
}
