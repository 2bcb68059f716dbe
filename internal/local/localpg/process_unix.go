//go:build unix

package localpg

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
)

// serverAccount returns the user to run Postgres as, or nil for the present one.
func serverAccount() *account {
	if os.Geteuid() != 0 {
		return nil
	}
	a := account{uid: 65534, gid: 65534}
	if u, err := user.Lookup("nobody"); err == nil {
		uid, uidErr := strconv.Atoi(u.Uid)
		gid, gidErr := strconv.Atoi(u.Gid)
		if uidErr == nil && gidErr == nil {
			a = account{uid: uid, gid: gid}
		}
	}
	return &a
}

// processAttributes gives a program its own process group, so that Ctrl-C reaches the owner alone,
// which can finish its work before it stops the server.
func processAttributes(a *account) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setpgid: true}
	if a != nil {
		attr.Credential = &syscall.Credential{Uid: uint32(a.uid), Gid: uint32(a.gid)}
	}
	return attr
}

// watchdogScript reads the server's process id, then waits for its input to close, which the
// kernel sees to however the owner ends.
const watchdogScript = `
read -r pid || exit
read -r _
kill -QUIT "$pid"
[ -n "$1" ] || exit
for _ in 1 2 3 4 5; do kill -0 "$pid" || break; sleep 1; done
rm -rf -- "$1"`

// startTethered starts cmd so that it ends, and tempDir is removed, if this process dies.
// Call release once cmd has exited.
func startTethered(cmd *exec.Cmd, tempDir string) (release func(), err error) {
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript, "semel-postgres-watchdog", tempDir)
	watchdog.SysProcAttr = processAttributes(nil)
	tether, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, err
	}
	release = func() {
		_ = watchdog.Process.Kill()
		_ = watchdog.Wait()
	}
	if err := cmd.Start(); err != nil {
		release()
		return nil, err
	}
	if _, err := fmt.Fprintln(tether, cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		release()
		return nil, err
	}
	return release, nil
}

func signalShutdown(cmd *exec.Cmd, mode shutdownMode) error {
	if mode == immediate {
		return cmd.Process.Signal(syscall.SIGQUIT)
	}
	return cmd.Process.Signal(syscall.SIGINT)
}
