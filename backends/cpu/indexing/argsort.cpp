#include "backends/cpu/indexing/argsort.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/indexing/sort_keys.h"
#include "backends/cpu/threading/parallel.h"

namespace modelrun::cpu {
namespace {

// An element becomes an unsigned key with the same order, joined to its position. One integer sort then serves
// every dtype and both directions, and is stable because no two entries are equal.

template <class Key, class T>
Key key_of(T value) {
  constexpr Key kSign = Key{1} << (std::numeric_limits<Key>::digits - 1);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Key>(static_cast<std::make_signed_t<Key>>(value)) ^ kSign;
  } else {
    using Real = std::conditional_t<sizeof(Key) == sizeof(float), float, double>;
    // Adding zero turns -0 into +0, which it must equal.
    const Real real = static_cast<Real>(value) + Real{0};
    const Key bits = std::bit_cast<Key>(real);
    const Key key = (bits & kSign) != 0 ? ~bits : bits | kSign;
    return std::isnan(real) ? ~Key{0} : key;
  }
}

/// For dtypes of up to 32 bits, in rows whose positions fit in 32 more.
struct NarrowEntries {
  using Key = uint32_t;
  using Entry = uint64_t;
  static Entry join(Key key, int64_t position) { return Entry{key} << 32U | static_cast<Entry>(position); }
  static Key key(Entry entry) { return entry >> 32U; }
  static int64_t position(Entry entry) { return static_cast<uint32_t>(entry); }

  static void sort(std::span<Entry> entries) { sort_keys(entries); }
};

struct WideEntries {
  using Key = uint64_t;
  using Entry = std::pair<Key, uint64_t>;
  static Entry join(Key key, int64_t position) { return {key, position}; }
  static Key key(const Entry& entry) { return entry.first; }
  static int64_t position(const Entry& entry) { return static_cast<int64_t>(entry.second); }

  /// Takes entries in the order of their positions. Sorts by as many of the bits that differ as fit in one word beside
  /// the position, and then settles the few runs in which those agree.
  static void sort(std::span<Entry> entries) {
    Key least = ~Key{0}, greatest = 0;
    for (const Entry& entry : entries) {
      least = std::min(least, entry.first);
      greatest = std::max(greatest, entry.first);
    }
    const auto position_bits = static_cast<int>(std::bit_width(entries.size()));
    const int dropped = std::max(position_bits - std::countl_zero(greatest - least), 0);
    CachedVector<uint64_t> words(entries.size());
    for (size_t i = 0; i < words.size(); ++i) words[i] = (entries[i].first - least) >> dropped << position_bits | i;
    sort_keys(words);
    const uint64_t position_mask = (uint64_t{1} << position_bits) - 1;
    const auto is_before = [&](uint64_t a, uint64_t b) {
      return entries[a & position_mask] < entries[b & position_mask];
    };
    for (auto run = words.begin(), end = run; dropped > 0 && run != words.end(); run = end) {
      end = std::find_if(run + 1, words.end(), [&](uint64_t word) { return (word ^ *run) > position_mask; });
      if (end - run > 1 && !std::is_sorted(run, end, is_before)) std::sort(run, end, is_before);
    }
    // The old positions are not needed, so their places can hold the sorted keys for a while.
    for (size_t i = 0; i < words.size(); ++i) entries[i].second = entries[words[i] & position_mask].first;
    for (size_t i = 0; i < words.size(); ++i) entries[i] = {entries[i].second, words[i] & position_mask};
  }
};

/// Calls visit(values, entry_at) with a row's elements, and what makes the entry for a position.
template <class Entries, class Visit>
void with_row(const Tensor& rows, int64_t row, bool descending, const Visit& visit) {
  using Key = Entries::Key;
  const Key flip = descending ? ~Key{0} : Key{0};
  dispatch<float, double, int64_t, int32_t, int16_t, int8_t, uint8_t, bool>(rows.dtype(), [&]<class T>() {
    if constexpr (sizeof(T) <= sizeof(Key)) {
      const T* values = rows.data<const T>() + row * rows.size(1);
      visit(values, [=](int64_t i) { return Entries::join(key_of<Key>(values[i]) ^ flip, i); });
    }
  });
}

template <class Entries>
void load_row(std::span<typename Entries::Entry> entries, const Tensor& rows, int64_t row, bool descending) {
  with_row<Entries>(rows, row, descending, [&](const auto* /*values*/, auto entry_at) {
    for (int64_t i = 0; i < std::ssize(entries); ++i) entries[i] = entry_at(i);
  });
}

template <class Entries>
constexpr auto kByKey = [](const auto& a, const auto& b) { return Entries::key(a) < Entries::key(b); };

// Ties fall as in PyTorch because these two ways to find the least keys, and the threshold between them, are the same.
constexpr int64_t kHeapPaysBelow = 64;

template <class Entries>
void select_by_partitions(std::span<typename Entries::Entry> entries, int64_t wanted, bool sorted) {
  std::nth_element(entries.begin(), entries.begin() + wanted - 1, entries.end(), kByKey<Entries>);
  if (sorted) std::sort(entries.begin(), entries.begin() + wanted - 1, kByKey<Entries>);
}

/// Takes std::partial_sort's steps, but makes an entry only for an element that may join the heap. `entries` has the
/// row's first elements: those wanted and one more.
template <class Entries>
void select_by_heap(std::span<typename Entries::Entry> entries, const Tensor& rows, int64_t row, bool descending) {
  const auto heap = entries.first(entries.size() - 1);
  const int64_t length = rows.size(1);
  std::make_heap(heap.begin(), heap.end(), kByKey<Entries>);
  with_row<Entries>(rows, row, descending, [&](const auto* values, auto entry_at) {
    for (int64_t i = std::ssize(heap); i < length; ++i) {
      const auto worst = values[Entries::position(heap[0])];
      while (descending && i < length && values[i] <= worst) ++i;
      while (!descending && i < length && worst <= values[i]) ++i;
      if (i == length) break;
      entries.back() = entry_at(i);
      if (kByKey<Entries>(entries.back(), heap[0])) std::pop_heap(entries.begin(), entries.end(), kByKey<Entries>);
    }
  });
  std::sort_heap(heap.begin(), heap.end(), kByKey<Entries>);
}

/// Puts equal keys in the order that PyTorch's introsort leaves them in. It takes that sort's steps, but only into the
/// ranges that hold a tie, and partitions without branches.
template <class Entries>
class TieBreaker {
 public:
  using Entry = Entries::Entry;

  /// `sorted` has the entries of `unsorted`, which is used up.
  void run(std::span<Entry> unsorted, std::span<Entry> sorted) {
    unsorted_ = unsorted.data();
    sorted_ = sorted.data();
    ties_.clear();
    for (int64_t i = 1; i < std::ssize(sorted); ++i) {
      if (Entries::key(sorted[i - 1]) == Entries::key(sorted[i])) ties_.push_back(i);
    }
    not_below_.resize(sorted.size());
    not_above_.resize(sorted.size());
    settle(0, std::ssize(sorted), 2 * (static_cast<int>(std::bit_width(sorted.size())) - 1));
  }

 private:
  void settle(int64_t first, int64_t last, int depth) {
    constexpr int64_t kMaxInserted = 16;
    // A tie across either end counts too.
    const auto tie = std::ranges::lower_bound(ties_, first);
    if (tie == ties_.end() || *tie > last) return;
    if (last - first <= kMaxInserted) {
      for (int64_t next = first; next < last; ++next) {
        int64_t place = next;
        for (; place > first && kByKey<Entries>(unsorted_[next], sorted_[place - 1]); --place)
          sorted_[place] = sorted_[place - 1];
        sorted_[place] = unsorted_[next];
      }
    } else if (depth == 0) {
      std::partial_sort(unsorted_ + first, unsorted_ + last, unsorted_ + last, kByKey<Entries>);
      std::copy(unsorted_ + first, unsorted_ + last, sorted_ + first);
    } else {
      const int64_t cut = partition(first, last);
      settle(first, cut, depth - 1);
      settle(cut, last, depth - 1);
    }
  }

  int64_t median_of(int64_t a, int64_t b, int64_t c) const {
    const auto is_less = [&](int64_t x, int64_t y) { return kByKey<Entries>(unsorted_[x], unsorted_[y]); };
    if (is_less(a, b)) return is_less(b, c) ? b : is_less(a, c) ? c : a;
    return is_less(a, c) ? a : is_less(b, c) ? c : b;
  }

  /// Hoare's partition, with the places at which its two scans would stop listed beforehand.
  int64_t partition(int64_t first, int64_t last) {
    std::swap(unsorted_[first], unsorted_[median_of(first + 1, first + (last - first) / 2, last - 1)]);
    const auto pivot = Entries::key(unsorted_[first]);
    int64_t* left_end = not_below_.data();
    int64_t* right = not_above_.data();
    for (int64_t i = first + 1; i < last; ++i) {
      const auto key = Entries::key(unsorted_[i]);
      *left_end = *right = i;
      left_end += static_cast<int>(key >= pivot);
      right += static_cast<int>(key <= pivot);
    }
    int64_t cut = last;
    const int64_t* left = not_below_.data();
    for (; left != left_end && right != not_above_.data() && *left < right[-1]; ++left) {
      cut = *--right;
      std::swap(unsorted_[*left], unsorted_[cut]);
    }
    return left != left_end ? std::min(cut, *left) : cut;
  }

  Entry* unsorted_ = nullptr;
  Entry* sorted_ = nullptr;
  /// The places whose key equals the one before.
  CachedVector<int64_t> ties_;
  CachedVector<int64_t> not_below_;
  CachedVector<int64_t> not_above_;
};

template <class Entries>
void sort_rows(const Tensor& order, const Tensor& rows, bool descending, Selection selection) {
  constexpr int64_t kTouchesPerElement = 4;
  const int64_t length = rows.size(1);
  const int64_t wanted = order.size(1);
  int64_t* out = order.data<int64_t>();
  const bool selects = selection == Selection::Top || selection == Selection::TopUnsorted;
  const bool uses_heap = selects && wanted <= length / kHeapPaysBelow;
  parallel_for(rows.size(0), grain_for(length * kTouchesPerElement), [&](int64_t begin, int64_t end) {
    CachedVector<typename Entries::Entry> entries(uses_heap ? wanted + 1 : length);
    CachedVector<typename Entries::Entry> unsorted;
    TieBreaker<Entries> tie_breaker;
    for (int64_t row = begin; row < end; ++row) {
      load_row<Entries>(entries, rows, row, descending);
      if (uses_heap) {
        select_by_heap<Entries>(entries, rows, row, descending);
      } else if (selects) {
        select_by_partitions<Entries>(entries, wanted, selection == Selection::Top);
      } else {
        Entries::sort(entries);
      }
      // Without ties every sort agrees.
      if (selection == Selection::All && std::ranges::adjacent_find(entries, {}, Entries::key) != entries.end()) {
        unsorted.resize(length);
        load_row<Entries>(unsorted, rows, row, descending);
        tie_breaker.run(unsorted, entries);
      }
      for (int64_t i = 0; i < wanted; ++i) out[row * wanted + i] = Entries::position(entries[i]);
    }
  });
}

}  // namespace

void argsort(const Tensor& order, const Tensor& rows, bool descending, Selection selection) {
  if (order.numel() == 0) return;
  if (is_half(rows.dtype())) return argsort(order, rows.to(DType::Float32), descending, selection);
  if (rows.element_size() <= 4 && rows.size(1) <= std::numeric_limits<uint32_t>::max()) {
    sort_rows<NarrowEntries>(order, rows, descending, selection);
  } else {
    sort_rows<WideEntries>(order, rows, descending, selection);
  }
}

}  // namespace modelrun::cpu
