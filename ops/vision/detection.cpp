// torchvision's operators on boxes.
#include <limits>

#include "backends/parallel_for.h"
#include "core/dispatch/builtin.h"
#include "ops/vision/image_planes.h"
#include "ops/vision/sampling.h"

namespace modelrun {
namespace {

/// The boxes kept so far, with a column for each coordinate so that the compiler can compare several at once.
template <class T>
class KeptBoxes {
 public:
  explicit KeptBoxes(double threshold) : threshold_(static_cast<T>(threshold)) {
    // torchvision compares in double, where a ratio equal to a threshold that was rounded up exceeds it.
    if (threshold_ > threshold) threshold_ = std::nextafter(threshold_, -std::numeric_limits<T>::infinity());
  }

  /// Keeps the box unless it overlaps one that is kept already.
  bool offer(const T* box) {
    const T left = box[0], top = box[1], right = box[2], bottom = box[3];
    const T area = (right - left) * (bottom - top);
    for (const Group& group : groups_) {
      T overlaps[kGroup];
      for (size_t i = 0; i < kGroup; ++i) {
        const T width = greater(0, lesser(group.right[i], right) - greater(group.left[i], left));
        const T height = greater(0, lesser(group.bottom[i], bottom) - greater(group.top[i], top));
        overlaps[i] = width * height / (group.area[i] + area - width * height);
      }
      int suppressors = 0;
      for (const T overlap : overlaps) suppressors += overlap > threshold_ ? 1 : 0;
      if (suppressors > 0) return false;
    }
    const size_t slot = count_++ % kGroup;
    // An unused slot has no area, so its overlap exceeds nothing.
    if (slot == 0) groups_.emplace_back().area.fill(std::numeric_limits<T>::quiet_NaN());
    Group& group = groups_.back();
    group.left[slot] = left;
    group.top[slot] = top;
    group.right[slot] = right;
    group.bottom[slot] = bottom;
    group.area[slot] = area;
    return true;
  }

 private:
  static constexpr size_t kGroup = 32;
  struct Group {
    std::array<T, kGroup> left, top, right, bottom, area;
  };
  // By value, unlike std::min and std::max, whose references keep the loop from being vectorised.
  static T lesser(T a, T b) { return b < a ? b : a; }
  static T greater(T a, T b) { return a < b ? b : a; }

  T threshold_;
  CachedVector<Group> groups_;
  size_t count_ = 0;
};

Tensor nms(const Tensor& boxes, const Tensor& scores, double threshold) {
  MODELRUN_CHECK(boxes.dim() == 2 && boxes.size(1) == 4, "boxes should have sizes [N, 4], got {}", boxes.sizes());
  MODELRUN_CHECK(scores.dim() == 1 && scores.size(0) == boxes.size(0),
                 "boxes and scores should have same number of elements in dimension 0, got {} and {}", boxes.sizes(),
                 scores.sizes());
  const DType compute = sampling_dtype(boxes, scores);
  const Tensor corners = boxes.to(compute).contiguous();
  const Tensor order = invoke<"aten::sort.stable">(scores, true, 0, true).items()[1].to_tensor().contiguous();
  int64_t* const candidates = order.data<int64_t>();
  int64_t count = 0;
  dispatch<float, double>(compute, [&]<class T>() {
    KeptBoxes<T> kept(threshold);
    const T* const first = corners.data<const T>();
    for (int64_t i = 0; i < order.numel(); ++i) {
      if (i % 1024 == 1023) check_interrupt();
      if (kept.offer(first + 4 * candidates[i])) candidates[count++] = candidates[i];
    }
  });
  return order.narrow(0, 0, count);
}

/// How a region is divided into bins.
struct Bins {
  double scale;
  int64_t rows;
  int64_t columns;
  /// Whether each bin reads channels of its own.
  bool position_sensitive;
};

/// One region of interest over its channels-last image, and where its [rows, columns, channels] results go.
template <class T>
struct Region {
  const T* image;
  int64_t height;
  int64_t width;
  int64_t image_channels;
  T left, top, right, bottom;
  int64_t channels;
  T* output;
  int32_t* choices;
};

/// Checks the operands, and calls pool(Region<T>) for each region. Returns the values, and an int32 for each.
template <class Pool>
std::tuple<Tensor, Tensor> pool_regions(const Tensor& input, const Tensor& rois, const Bins& bins, bool with_choices,
                                        const Pool& pool) {
  MODELRUN_CHECK(input.dim() == 4, "input should be a 4d tensor, got {}", input.sizes());
  MODELRUN_CHECK(rois.dim() == 2 && rois.size(1) == 5, "rois must have shape as Tensor[K, 5], got {}", rois.sizes());
  MODELRUN_CHECK(bins.rows > 0 && bins.columns > 0, "the pooled height and width must be positive, got {} and {}",
                 bins.rows, bins.columns);
  const int64_t bin_count = checked_mul(bins.rows, bins.columns);
  MODELRUN_CHECK(!bins.position_sensitive || input.size(1) % bin_count == 0,
                 "input channels must be a multiple of pooling height * pooling width");
  const int64_t channels = input.size(1) / (bins.position_sensitive ? bin_count : 1);
  const DType compute = sampling_dtype(input, rois);
  const Shape sizes{rois.size(0), channels, bins.rows, bins.columns};
  const Tensor output = empty_images(sizes, true, compute, Device());
  const Tensor choices = with_choices ? empty_images(sizes, true, DType::Int32, Device()) : Tensor();
  if (output.numel() > 0) {
    MODELRUN_CHECK(input.numel() > 0, "cannot pool regions from an empty input of sizes {}", input.sizes());
    const Tensor images = to_channels_last(input, compute);
    const Tensor boxes = rois.to(compute).contiguous();
    int32_t* const first_choice = with_choices ? choices.data<int32_t>() : nullptr;
    dispatch<float, double>(compute, [&]<class T>() {
      T* const results = output.data<T>();
      const auto scale = static_cast<T>(bins.scale);
      parallel_for(rois.size(0), grain_for(4 * bin_count * channels), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const T* box = boxes.data<const T>() + 5 * i;
          const int64_t image = Scalar(static_cast<double>(box[0])).to_int();
          MODELRUN_CHECK(image >= 0 && image < input.size(0), "a region names image {} of {}", image, input.size(0));
          const int64_t target = i * bin_count * channels;
          pool(Region<T>{images.data<const T>() + image * (input.numel() / input.size(0)), input.size(2), input.size(3),
                         input.size(1), box[1] * scale, box[2] * scale, box[3] * scale, box[4] * scale, channels,
                         results + target, with_choices ? first_choice + target : nullptr});
        }
      });
    });
  }
  return {output.to(input.dtype()).contiguous(), with_choices ? choices.contiguous() : choices};
}

/// The taps of a region's bins along one axis, each bin being the mean of evenly spaced bilinear samples.
template <class T>
class AlignedBins {
 public:
  AlignedBins(T start, T length, int64_t bins, int64_t sampling_ratio, int64_t size) {
    const T bin_length = length / static_cast<T>(bins);
    const T wanted = sampling_ratio > 0 ? static_cast<T>(sampling_ratio) : std::ceil(bin_length);
    MODELRUN_CHECK(wanted <= 0x1p24F, "cannot take {} samples along one bin of a region", wanted);
    const auto samples = static_cast<int64_t>(std::max(wanted, T(0)));
    for (int64_t bin = 0; bin < bins; ++bin) {
      starts_.push_back(std::ssize(taps_));
      for (int64_t i = 0; i < samples; ++i)
        add_sample(start + static_cast<T>(bin) * bin_length + (static_cast<T>(i) + T(0.5)) * bin_length / wanted,
                   1 / wanted, size);
    }
    starts_.push_back(std::ssize(taps_));
  }

  std::span<const AxisTap<T>> operator[](int64_t bin) const {
    return {taps_.data() + starts_[bin], taps_.data() + starts_[bin + 1]};
  }

 private:
  void add_sample(T coordinate, T weight, int64_t size) {
    if (std::isnan(coordinate)) add({0, coordinate});
    if (!(coordinate >= -1 && coordinate <= static_cast<T>(size))) return;
    AxisTaps<T> pair;
    pair.add_linear(std::clamp(coordinate, T(0), static_cast<T>(size - 1)), size);
    for (const AxisTap<T>& tap : pair.taps()) add({tap.position, tap.weight * weight});
  }
  /// Samples advance, so a position that the bin has already is one of its last two.
  void add(AxisTap<T> tap) {
    for (int64_t i = std::max(starts_.back(), std::ssize(taps_) - 2); i < std::ssize(taps_); ++i) {
      if (taps_[i].position != tap.position) continue;
      taps_[i].weight += tap.weight;
      return;
    }
    taps_.push_back(tap);
  }

  CachedVector<AxisTap<T>> taps_;
  CachedVector<int64_t> starts_;
};

template <class T>
void align_region(const Region<T>& region, const Bins& bins, int64_t sampling_ratio, bool aligned) {
  const auto divide = [&](T from, T to, int64_t count, int64_t size) {
    const T shift = aligned ? T(0.5) : 0;
    const T length = (to - shift) - (from - shift);
    return AlignedBins<T>(from - shift, aligned ? length : std::max(length, T(1)), count, sampling_ratio, size);
  };
  const AlignedBins<T> rows = divide(region.top, region.bottom, bins.rows, region.height);
  const AlignedBins<T> columns = divide(region.left, region.right, bins.columns, region.width);
  PixelBlender<T> blender(region.width, region.image_channels);
  const int64_t bin_count = bins.rows * bins.columns;
  for (int64_t bin = 0; bin < bin_count; ++bin) {
    const auto blend = [&](int64_t first_channel, int64_t count, int64_t target) {
      blender.add(region.image + first_channel, rows[bin / bins.columns], columns[bin % bins.columns]);
      blender.finish(count, region.output + target);
    };
    if (!bins.position_sensitive) {
      blend(0, region.channels, bin * region.channels);
      continue;
    }
    for (int64_t channel = 0; channel < region.channels; ++channel) {
      blend(channel * bin_count + bin, 1, bin * region.channels + channel);
      region.choices[bin * region.channels + channel] = static_cast<int32_t>(channel * bin_count + bin);
    }
  }
}

/// The whole pixels from `first` up to, and without, `last`.
struct PixelRange {
  int64_t first;
  int64_t last;
};

template <class T>
PixelRange rounded_bin(T from, T to, int64_t bin, int64_t bins, int64_t size, bool position_sensitive) {
  MODELRUN_CHECK(std::isfinite(to - from), "a region's corners must be finite");
  // The position-sensitive operator leaves out the region's last pixel, and the image's too.
  const int64_t closing = position_sensitive ? 0 : 1;
  const T start = std::round(from);
  const T length = std::max(std::round(to) - start + static_cast<T>(closing), T(1)) / static_cast<T>(bins);
  const auto inside = [&](T offset) {
    return static_cast<int64_t>(std::clamp<double>(start + offset, 0, static_cast<double>(size - 1 + closing)));
  };
  return {inside(std::floor(static_cast<T>(bin) * length)), inside(std::ceil(static_cast<T>(bin + 1) * length))};
}

/// The maximum of each bin, or its mean if the bins are position-sensitive.
template <class T>
void pool_rounded_region(const Region<T>& region, const Bins& bins) {
  const bool sensitive = bins.position_sensitive;
  const int64_t bin_count = bins.rows * bins.columns;
  for (int64_t bin = 0; bin < bin_count; ++bin) {
    const PixelRange rows =
        rounded_bin(region.top, region.bottom, bin / bins.columns, bins.rows, region.height, sensitive);
    const PixelRange columns =
        rounded_bin(region.left, region.right, bin % bins.columns, bins.columns, region.width, sensitive);
    const int64_t area = (rows.last - rows.first) * (columns.last - columns.first);
    for (int64_t channel = 0; channel < region.channels; ++channel) {
      const int64_t source = sensitive ? channel * bin_count + bin : channel;
      T result = sensitive || area == 0 ? 0 : std::numeric_limits<float>::lowest();
      int64_t choice = sensitive ? source : -1;
      for (int64_t y = rows.first; y < rows.last; ++y) {
        for (int64_t pixel = y * region.width + columns.first; pixel < y * region.width + columns.last; ++pixel) {
          const T value = region.image[pixel * region.image_channels + source];
          if (sensitive) {
            result += value;
          } else if (value > result) {
            result = value;
            choice = pixel;
          }
        }
      }
      region.output[bin * region.channels + channel] = sensitive && area > 0 ? result / static_cast<T>(area) : result;
      region.choices[bin * region.channels + channel] = static_cast<int32_t>(choice);
    }
  }
}

std::tuple<Tensor, Tensor> roi_align(const Tensor& input, const Tensor& rois, const Bins& bins, int64_t sampling_ratio,
                                     bool aligned) {
  return pool_regions(input, rois, bins, bins.position_sensitive,
                      [&](const auto& region) { align_region(region, bins, sampling_ratio, aligned); });
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  constexpr std::string_view kRegions =
      "Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width";
  register_op("torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor", nms);
  register_op(
      fmt::format("torchvision::roi_align({}, int sampling_ratio, bool aligned) -> Tensor", kRegions),
      [](const Tensor& input, const Tensor& rois, double scale, int64_t rows, int64_t columns, int64_t ratio,
         bool aligned) { return std::get<0>(roi_align(input, rois, {scale, rows, columns, false}, ratio, aligned)); });
  register_op(fmt::format("torchvision::ps_roi_align({}, int sampling_ratio) -> (Tensor, Tensor)", kRegions),
              [](const Tensor& input, const Tensor& rois, double scale, int64_t rows, int64_t columns, int64_t ratio) {
                return roi_align(input, rois, {scale, rows, columns, true}, ratio, true);
              });
  for (const bool sensitive : {false, true}) {
    register_op(fmt::format("torchvision::{}roi_pool({}) -> (Tensor, Tensor)", sensitive ? "ps_" : "", kRegions),
                [sensitive](const Tensor& input, const Tensor& rois, double scale, int64_t rows, int64_t columns) {
                  const Bins bins{scale, rows, columns, sensitive};
                  return pool_regions(input, rois, bins, true,
                                      [&](const auto& region) { pool_rounded_region(region, bins); });
                });
  }
}

}  // namespace modelrun
