# shellcheck shell=bash
# Finds the programs that the scripts need, and installs those that are missing.
# Source it from the repository's root.

tools=$PWD/target/tools

has() {
  command -v "$1" >/dev/null
}

as_root() {
  echo "+ $*" >&2
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi >&2
}

# Installs conda-forge's packages $2... into the directory $1.
from_conda_forge() {
  local directory=$1 installer
  shift
  [ ! -d "$directory/bin" ] || return 0
  installer=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "can't install $*: that needs micromamba, mamba or conda" >&2
    return 1
  }
  echo "installing $* from conda-forge into $directory" >&2
  "$installer" create --yes --quiet --prefix "$directory" --override-channels -c conda-forge "$@" >&2
}

# Installs a server by its names for apt, dnf, Homebrew and conda-forge.
install_server() {
  local may_be_root=false
  if [ "$(id -u)" = 0 ] || has sudo; then may_be_root=true; fi
  echo "$4 is missing, so it will be installed" >&2
  if $may_be_root && has apt-get; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$1"
  elif $may_be_root && has dnf; then
    as_root dnf install --assumeyes --quiet "$2"
  elif has brew; then
    brew install "$3"
    PATH=$PATH:$(brew --prefix "$3")/bin
  else
    from_conda_forge "$tools/$4" "$4"
    PATH=$PATH:$tools/$4/bin
  fi
}

need_redis() {
  [ -n "${REDIS_SERVER:-}" ] || has redis-server ||
    install_server redis-server /usr/bin/redis-server redis redis-server
}

# conda-forge has no twemproxy. Where that is the only source, the tests that need it fail.
need_twemproxy() {
  has nutcracker || [ -x /usr/sbin/nutcracker ] ||
    install_server nutcracker nutcracker nutcracker nutcracker || true
}

need_postgres() {
  has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ||
    install_server postgresql postgresql-server postgresql@17 postgresql
}

# conda-forge has no PgBouncer. Where that is the only source, the tests that need it fail.
need_pgbouncer() {
  has pgbouncer || [ -x /usr/sbin/pgbouncer ] ||
    install_server pgbouncer pgbouncer pgbouncer pgbouncer || true
}

# Where no source has Pgpool-II, the one test that needs it fails.
need_pgpool() {
  has pgpool || [ -x /usr/sbin/pgpool ] ||
    install_server pgpool2 postgresql-pgpool-II pgpool-ii pgpool-ii || true
}

# conda-forge has no MariaDB server. Where that is the only source, the tests that need it fail.
# Its client is used for MySQL too.
need_mariadb() {
  has mariadbd || [ -x /usr/sbin/mariadbd ] ||
    install_server mariadb-server-core mariadb-server mariadb mariadb-server || return 0
  has mariadb || install_server mariadb-client-core mariadb mariadb mariadb-client
}

# Debian has no MySQL. MYSQLD names another server program.
need_mysql() {
  need_mariadb
  [ -z "${MYSQLD:-}" ] || return 0
  from_conda_forge "$tools/mysql-server" 'mysql-server>=8.4'
  export MYSQLD=$tools/mysql-server/bin/mysqld
}

# conda-forge's Prometheus has no promtool. Debian's package would start a server, so it is only
# unpacked. Newer releases of Debian give promtool a package of its own.
need_promtool() {
  local directory=$tools/promtool package=prometheus
  PATH=$PATH:$directory/usr/bin
  ! has promtool || return 0
  if has apt-get; then
    echo "unpacking promtool into $directory" >&2
    apt-cache show prometheus >/dev/null 2>&1 || as_root apt-get update -qq
    if apt-cache show promtool 2>/dev/null | grep '^Package:' >/dev/null; then package=promtool; fi
    mkdir -p "$directory"
    (cd "$directory" && apt-get download -qq "$package" && dpkg-deb --extract ./*.deb . && rm ./*.deb)
  elif has brew; then
    brew install prometheus
  else
    echo "can't install promtool: that needs apt or Homebrew. Put it on the PATH." >&2
    return 1
  fi
}
