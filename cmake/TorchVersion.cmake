# Used by thaw's build and by its installed package.

# thaw_torch_version(VARIABLE): the version of the libtorch that find_package found, or nothing if
# the torch target was made in another way. It goes by Torch_DIR, which is cached, because
# Torch_VERSION ends with the scope of whoever looked for libtorch first.
function(thaw_torch_version variable)
  set(PACKAGE_VERSION "")
  include("${Torch_DIR}/TorchConfigVersion.cmake" OPTIONAL)
  string(REGEX REPLACE "[^0-9.].*" "" version "${PACKAGE_VERSION}") # 2.9.0a0 counts as 2.9.0.
  set(${variable} "${version}" PARENT_SCOPE)
endfunction()
