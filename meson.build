project(
  'fastlin', 'c', 'cython',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

# Bytecode caches of the source tree must not be installed, and Meson takes no wildcard for them.
list_caches = '''
import pathlib, sys
package = pathlib.Path(sys.argv[1])
for module in package.rglob("__init__.py"):
    print((module.parent / "__pycache__").relative_to(package).as_posix())
'''
bytecode_caches = run_command(py, '-c', list_caches, meson.project_source_root() / 'fastlin', check: true)

install_subdir(
  'fastlin',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: ['_kernels'] + bytecode_caches.stdout().split(),
)
subdir('fastlin/_kernels')
