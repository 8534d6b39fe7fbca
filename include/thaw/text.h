// All of thaw::text: tokenizers, the BERT-family encoder and textual inversion.
#pragma once

#include <thaw/core/error.h>
#include <thaw/text/classifier.h>
#include <thaw/text/encoder.h>
#include <thaw/text/textual_inversion.h>
#include <thaw/text/tokenizer.h>
#include <thaw/text/vocabulary.h>
