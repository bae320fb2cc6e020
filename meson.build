project(
  'nucseg',
  'c',
  'cython',
  license: 'BSD-3-Clause',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

subdir('nucseg_core')

install_subdir('src/nucseg', install_dir: py.get_install_dir(), install_tag: 'python-runtime')
