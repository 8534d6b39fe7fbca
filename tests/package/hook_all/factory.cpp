#include "net.h"

torch::nn::ModuleList make_blocks() { return torch::nn::ModuleList(Block()); }
Block make_block() { return {}; }
