// The arithmetic of the tasks' metrics. One that has nothing to measure is 0.
#pragma once

#include <span>

#include "report/results.h"

namespace finetune {

/// The counts of all labels together.
LabelScore total(std::span<const LabelScore> scores);
/// Its F1, precision and recall.
Metrics micro_metrics(std::span<const LabelScore> scores);
double macro_f1(std::span<const LabelScore> scores);

double pearson(std::span<const double> first, std::span<const double> second);
/// Equal values share the mean of their ranks.
double spearman(std::span<const double> first, std::span<const double> second);

}  // namespace finetune
