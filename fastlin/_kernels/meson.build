cc = meson.get_compiler('c')
is_msvc = cc.get_argument_syntax() == 'msvc'
# These flags let the compiler vectorise loops with selects and square roots. None of them reorders a sum.
math_args = cc.get_supported_arguments('-fno-math-errno', '-fno-trapping-math', '-ffp-contract=fast')

# simd.c is compiled once for each instruction set, and simd_dispatch selects one at import.
simd_levels = {'baseline': ['-DDEFINE_DISPATCHER']}
if host_machine.cpu_family() == 'x86_64'
  simd_levels += {
    'avx2': is_msvc ? ['/arch:AVX2'] : ['-mavx2', '-mfma'],
    'avx512': is_msvc ? ['/arch:AVX512'] : ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mfma', '-mprefer-vector-width=512'],
  }
endif

simd_libraries = []
foreach level, flags : simd_levels
  simd_libraries += static_library(
    'simd_' + level, 'matrix/simd.c',
    c_args: math_args + flags + ['-DSIMD_LEVEL=' + level],
    pic: true,
  )
endforeach

cython_args = [
  '-Xboundscheck=False,wraparound=False,cdivision=True,initializedcheck=False,auto_pickle=False',
  '-I', meson.project_source_root(),
]

# The online training loop is inlined into one function, so that the fields of its model stay in registers.
learner_args = ['-DCYTHON_INLINE=' + (is_msvc ? '__forceinline' : '__attribute__((always_inline)) inline')]
# A vector load of two scalars that were stored separately defeats store forwarding.
learner_args += cc.get_supported_arguments('-fno-tree-slp-vectorize')

numpy_headers = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true).stdout().strip()
numpy_args = ['-I' + numpy_headers, '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION']

modules = {
  'matrix': ['blas', 'column_major', 'simd_dispatch', 'single_row', 'statistics', 'storage'],
  'batch': ['dual', 'hessian', 'l1_descent', 'losses', 'multiclass_dual', 'multiclass_primal', 'pairwise', 'primal'],
  'online': ['learner'],
  'prediction': ['class_counts', 'decision', 'gaussian', 'model_lock', 'scoring'],
  'parsing': ['csv_cells', 'decimals', 'labels', 'sorting', 'svmlight', 'term_counts', 'term_table', 'tokenizer'],
}
py.install_sources('__init__.py', subdir: 'fastlin/_kernels')
foreach package, names : modules
  install_directory = 'fastlin/_kernels' / package
  py.install_sources(package / '__init__.py', subdir: install_directory)
  foreach name : names
    py.extension_module(
      name, package / name + '.pyx',
      cython_args: cython_args,
      c_args: math_args + numpy_args + (name == 'learner' ? learner_args : []),
      include_directories: ['matrix', 'parsing'],
      link_with: name == 'simd_dispatch' ? simd_libraries : [],
      dependencies: cc.find_library('m', required: false),
      install: true,
      subdir: install_directory,
    )
    py.install_sources(package / name + '.pyi', subdir: install_directory)
  endforeach
endforeach
