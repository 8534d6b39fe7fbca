# FetchContent from a git URL works. The repository is made here, since the source tree may have
# uncommitted changes or no history.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/outside.cmake)

# Neither the user's git settings nor a git hook that runs the tests may reach this repository.
set(ENV{GIT_CONFIG_GLOBAL} /dev/null)
set(ENV{GIT_CONFIG_NOSYSTEM} 1)
foreach(variable IN ITEMS GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE)
  unset(ENV{${variable}})
endforeach()

copy_library_sources(${scratch}/origin)
set(git ${GIT} -C ${scratch}/origin -c user.name=test -c user.email=test@example.invalid)
expect(PASS "" ${git} init)
expect(PASS "" ${git} add --all)
expect(PASS "" ${git} commit --message snapshot)
expect(PASS "" ${git} tag snapshot)

check_consumer(-D THAW_GIT_URL=file://${scratch}/origin -D THAW_GIT_TAG=snapshot
  -D FETCHCONTENT_BASE_DIR=${consumer_build})
file(REMOVE_RECURSE ${scratch})
