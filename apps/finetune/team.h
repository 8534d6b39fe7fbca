// The processes of a run. Team itself is one process alone, and mpi_team.cpp has the kind that
// mpiexec starts.
//
// All processes make the same calls in the same order. The first leads: it alone prints and writes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <thaw/freeze/freezer.h>
#include <thaw/train/ranks.h>

#include "arguments.h"
#include "run_record.h"

namespace finetune {

/// What an error has to say to the user.
std::string cause_of(const std::exception& error);

class Team : public thaw::OneProcess {
 public:
  bool leads() const { return rank() == 0; }

  /// An accelerator without an index is dealt out among the processes of a machine.
  virtual c10::Device own_device(c10::Device device) const { return device; }
  /// Checks that all have the same settings, and starts them from the leader's weights.
  virtual void connect(const Arguments&, const Settings&, const thaw::ModuleRef&,
                       const thaw::Freezer&) {}

  /// This process's part of the rows. It can be empty.
  virtual std::vector<size_t> share(const std::vector<size_t>& rows) const { return rows; }
  /// Each process says how many examples its gradients, or its value, are a mean over.
  virtual void average_gradients(size_t /*examples*/) const {}
  virtual double mean(double value, size_t /*examples*/) const { return value; }
  /// The highest of all values: how a signal or a finding of one process reaches all.
  virtual int max(int value) const { return value; }

  /// Prints the error that ends this process, once however many processes have met it.
  virtual void report_failure(const std::string& message) const;
};

/// Starts MPI only under a launcher, so that a plain run depends on no network settings.
std::unique_ptr<Team> join_team();

/// Exists only in a build with thaw::parallel.
std::unique_ptr<Team> join_mpi_team();

}  // namespace finetune
