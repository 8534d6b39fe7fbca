// All of thaw::parallel: data-parallel training on MPI.
#pragma once

#include <thaw/parallel/data_parallel.h>
#include <thaw/parallel/world.h>
