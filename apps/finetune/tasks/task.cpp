#include "tasks/task.h"

namespace finetune {

std::unique_ptr<Task> make_task(const Table& train, const Anatomy& anatomy) {
  switch (train.task) {
    case TaskKind::regress:
      return make_regress(train, anatomy);
    case TaskKind::multi_label:
      return make_multi_label(train);
    case TaskKind::tokens:
      return make_tag_tokens(train);
    case TaskKind::causal_lm:
      return make_causal_lm();
    default:
      return make_classify(train);
  }
}

}  // namespace finetune
