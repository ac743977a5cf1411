# A project of its own, to copy. It uses an installed Kiln, or builds one from -DKILN_GIT_URL=URL.
cmake_minimum_required(VERSION 3.25)
project(app LANGUAGES C)

if(KILN_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(kiln GIT_REPOSITORY ${KILN_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(kiln)
else()
  find_package(kiln 1.0 REQUIRED)
endif()

add_executable(app main.c)
target_link_libraries(app PRIVATE kiln::kiln)
