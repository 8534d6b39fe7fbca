#include "report/results.h"

#include <algorithm>
#include <map>

#include "format.h"

namespace finetune {

namespace {

struct MetricStyle {
  const char* title;
  bool is_share;
};

MetricStyle style_of(const std::string& name) {
  static const std::map<std::string, MetricStyle> styles{{"accuracy", {"accuracy", true}},
                                                         {"f1", {"F1", true}},
                                                         {"macro_f1", {"macro F1", true}},
                                                         {"precision", {"precision", true}},
                                                         {"recall", {"recall", true}},
                                                         {"spearman", {"Spearman", false}},
                                                         {"pearson", {"Pearson", false}},
                                                         {"rmse", {"RMSE", false}},
                                                         {"loss", {"loss", false}},
                                                         {"perplexity", {"perplexity", false}},
                                                         {"r2", {"R²", false}}};
  return styles.at(name);
}

double share(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

std::string metric_title(const std::string& name) { return style_of(name).title; }

std::string metric_text(const std::string& name, double value, int decimals) {
  return style_of(name).is_share ? percent(value, decimals) : fixed(value, decimals + 2);
}

std::string describe(const Metrics& metrics, int decimals) {
  std::string text;
  for (const auto& [name, value] : metrics) {
    text +=
        (text.empty() ? "" : ", ") + metric_title(name) + " " + metric_text(name, value, decimals);
  }
  return text;
}

Metrics Validation::all() const {
  Metrics all{{"loss", loss}};
  std::ranges::copy_if(metrics, std::back_inserter(all),
                       [](const auto& metric) { return metric.first != "loss"; });
  return all;
}

double LabelScore::precision() const { return share(correct, answered); }
double LabelScore::recall() const { return share(correct, examples); }
double LabelScore::f1() const { return share(2 * correct, answered + examples); }

}  // namespace finetune
