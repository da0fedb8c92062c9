# Defines kohort::blas from what this machine has. It may have nothing. Used by the build and by the installed package.

function(kohort_find_blas)
  if(TARGET kohort::blas)
    return()
  endif()
  add_library(kohort::blas INTERFACE IMPORTED GLOBAL)
  target_link_libraries(kohort::blas INTERFACE kohort::kohort)

  find_path(KOHORT_CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas blis)
  find_library(KOHORT_CBLAS_LIBRARY NAMES openblas blis cblas)
  if(KOHORT_CBLAS_INCLUDE_DIR AND KOHORT_CBLAS_LIBRARY)
    target_include_directories(kohort::blas INTERFACE ${KOHORT_CBLAS_INCLUDE_DIR})
    target_link_libraries(kohort::blas INTERFACE ${KOHORT_CBLAS_LIBRARY})
    target_compile_definitions(kohort::blas INTERFACE KOHORT_HAVE_CBLAS)
  endif()

  # oneDNN's own package asks for OpenCL, which nothing here needs.
  find_path(KOHORT_DNNL_INCLUDE_DIR dnnl.h)
  find_library(KOHORT_DNNL_LIBRARY dnnl)
  if(KOHORT_DNNL_INCLUDE_DIR AND KOHORT_DNNL_LIBRARY)
    target_include_directories(kohort::blas INTERFACE ${KOHORT_DNNL_INCLUDE_DIR})
    target_link_libraries(kohort::blas INTERFACE ${KOHORT_DNNL_LIBRARY})
    target_compile_definitions(kohort::blas INTERFACE KOHORT_HAVE_DNNL)
  endif()
endfunction()
