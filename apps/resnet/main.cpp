// thaw-resnet: thaw on a model that was written without it. This file only reads the flags.

#include <exception>
#include <iostream>

#include <CLI/CLI.hpp>

#include "commands.h"

namespace {

template <class Arguments>
CLI::App& add_command(CLI::App& app, const char* name, const char* description,
                      Arguments& arguments, void (*run)(const Arguments&)) {
  CLI::App& command = *app.add_subcommand(name, description);
  command.add_option("--weights", arguments.weights, "File or folder of timm/resnet18.a1_in1k")
      ->required();
  command.add_option("--device", arguments.device, "Where the model runs, such as cuda:0");
  command.callback([&arguments, run] { run(arguments); });
  return command;
}

void add_flags(CLI::App& command, resnet::ExplainArguments& arguments) {
  command.add_option("--image", arguments.image, "A PNG or JPEG file")->required();
  command.add_option("--out", arguments.out, "The PNG file to write");
  command.add_option("--layer", arguments.layer, "The module whose output is mapped");
  command.add_option("--label", arguments.label, "An ImageNet class; by default the likeliest")
      ->check(CLI::Range(0, 999));
}

void add_flags(CLI::App& command, resnet::FinetuneArguments& arguments) {
  const CLI::Range at_least_two(2, 1'000'000);
  command.add_option("--data", arguments.data, "The folder of Fashion-MNIST's four IDX files");
  command.add_option("--out", arguments.out, "A safetensors file for the trained weights");
  command.add_option("--train-examples", arguments.train_examples, "Images to train on")
      ->check(at_least_two);
  command.add_option("--test-examples", arguments.test_examples, "Images to test on")
      ->check(at_least_two);
  command.add_option("--steps", arguments.steps, "Training steps")
      ->check(CLI::Range(10, 1'000'000));
  command.add_option("--batch-size", arguments.batch_size, "Images in a step")->check(at_least_two);
  command.add_option("--image-size", arguments.image_size, "The side that images are enlarged to")
      ->check(CLI::Range(28, 512));
  command.add_option("--lr", arguments.lr, "The body's learning rate; the head's is ten times it")
      ->check(CLI::PositiveNumber);
  command.add_option("--seed", arguments.seed, "Decides the data order and the new head");
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Probes and fine-tunes a ResNet-18 written in plain torch::nn.");
  app.require_subcommand(1);
  app.option_defaults()->always_capture_default();

  resnet::ExplainArguments explain;
  add_flags(add_command(app, "gradcam", "Draw where the model looks in an image", explain,
                        resnet::explain),
            explain);
  resnet::FinetuneArguments finetune;
  add_flags(add_command(app, "finetune", "Train on Fashion-MNIST with gradual unfreezing", finetune,
                        resnet::finetune),
            finetune);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  } catch (const std::exception& error) {
    std::cerr << "thaw-resnet: " << error.what() << '\n';
    return 1;
  }
}
