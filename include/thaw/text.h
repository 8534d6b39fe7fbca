// All of thaw::text: tokenizers, the BERT-family encoder and textual inversion.
#pragma once

#include <thaw/text/tokenizer.h>
#include <thaw/text/vocabulary.h>
