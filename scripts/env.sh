# `source scripts/env.sh` (bash) to use what `make build` made. VENV names another virtual environment.
_root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "${VENV:-$_root/.venv}/bin/activate"
# `make` installs no bytecode. Unless Python may cache it, each process compiles every library again.
unset PYTHONDONTWRITEBYTECODE

if [ -z "${ROS_DISTRO:-}" ]; then
  # The wheels' own bootstrapper would restart Python with the library path in a random order.
  export _ROS_WHEELS_BOOTSTRAP_COMPLETE=1
  _libraries=$(printf ':%s' "$VIRTUAL_ENV"/lib/python3*/site-packages/ros_*.libs)
  export LD_LIBRARY_PATH=$VIRTUAL_ENV/lib$_libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export AMENT_PREFIX_PATH=$VIRTUAL_ENV${AMENT_PREFIX_PATH:+:$AMENT_PREFIX_PATH}
  export CMAKE_PREFIX_PATH=$VIRTUAL_ENV${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
fi

if [ -f "$_root/install/local_setup.bash" ]; then
  source "$_root/install/local_setup.bash"
fi
unset _root _libraries
