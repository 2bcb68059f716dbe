package localpg

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// What a cluster's folder holds.
const (
	dataDir      = "data"
	newDataDir   = "data.new"
	passwordFile = "password"
	logFile      = "postgres.log"
)

// cluster is the folder that holds a server's data, password and log.
type cluster struct {
	dir       string
	temporary bool
	password  string
	// account owns the folder and runs the server. It is nil unless this process is root.
	account *account
	// root keeps this process from following a link that the account has put in the folder.
	root   *os.Root
	handle *os.File
}

// account is an unprivileged user.
type account struct{ uid, gid int }

func openCluster(parent string) (*cluster, error) {
	c := &cluster{temporary: parent == "", account: serverAccount()}
	var err error
	if c.temporary {
		c.dir, err = os.MkdirTemp("", "semel-postgres-")
	} else {
		c.dir = filepath.Join(parent, "postgres")
		err = os.MkdirAll(c.dir, 0o755)
	}
	if err != nil {
		return nil, err
	}
	c.dir, err = filepath.Abs(c.dir)
	if err != nil {
		return nil, err
	}
	c.root, err = os.OpenRoot(c.dir)
	if err != nil {
		return nil, err
	}
	c.handle, err = c.root.Open(".")
	if err == nil {
		err = errors.Join(os.Chmod(c.dir, 0o700), c.handOver("."))
	}
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *cluster) handOver(name string) error {
	if c.account == nil {
		return nil
	}
	return c.root.Lchown(name, c.account.uid, c.account.gid)
}

func (c *cluster) close() error {
	_ = c.handle.Close()
	return errors.Join(c.root.Close(), os.RemoveAll(c.tempDir()))
}

// tempDir is the folder to remove when the server's owner ends, or "" if the data is to be kept.
func (c *cluster) tempDir() string {
	if c.temporary {
		return c.dir
	}
	return ""
}

// byHandle says whether the server reaches the folder through an inherited descriptor. That way
// the account needs no right to enter the folders above it, such as /root.
func (c *cluster) byHandle() bool { return c.account != nil && runtime.GOOS == "linux" }

// path names a file of the cluster for a program that command runs.
func (c *cluster) path(name string) string {
	if c.byHandle() {
		return "/proc/self/fd/3/" + name
	}
	return filepath.Join(c.dir, name)
}

func (c *cluster) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = filepath.VolumeName(c.dir) + string(filepath.Separator)
	// PGDATA, PGOPTIONS and their kin are meant for some other server.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	cmd.Env = append(cmd.Env, "LC_ALL=C")
	if c.byHandle() {
		cmd.ExtraFiles = []*os.File{c.handle}
	}
	cmd.SysProcAttr = processAttributes(c.account)
	return cmd
}

// major is the version of Postgres that wrote the data, or 0 if there is none yet.
func (c *cluster) major() int {
	text, _ := c.root.ReadFile(filepath.Join(dataDir, "PG_VERSION"))
	major, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return major
}

// initialise creates the data unless it exists, and learns the password.
func (c *cluster) initialise(ctx context.Context, bin string) error {
	if c.major() != 0 {
		password, err := c.root.ReadFile(passwordFile)
		if err != nil {
			return fmt.Errorf("read the password of the database in %s: %w", c.dir, err)
		}
		c.password = strings.TrimSpace(string(password))
		return nil
	}

	// The data takes its name only when whole, so an interrupted start leaves nothing in the way.
	c.password = rand.Text()
	err := errors.Join(c.root.RemoveAll(newDataDir),
		c.root.WriteFile(passwordFile, []byte(c.password+"\n"), 0o600), c.handOver(passwordFile))
	if err != nil {
		return err
	}
	args := []string{"--pgdata", c.path(newDataDir), "--username", superuser, "--pwfile", c.path(passwordFile),
		"--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", "C"}
	if c.temporary {
		args = append(args, "--no-sync")
	}
	if out, err := c.command(ctx, filepath.Join(bin, "initdb"), args...).CombinedOutput(); err != nil {
		if c.account != nil && errors.Is(err, os.ErrPermission) {
			err = fmt.Errorf("%w: Postgres will not run as root, so user %d must be able to run it; set %s to a folder that it can enter",
				err, c.account.uid, binSetting)
		}
		return fmt.Errorf("create a database in %s: %w\n%s", c.dir, errors.Join(ctx.Err(), err), out)
	}
	return c.root.Rename(newDataDir, dataDir)
}

// logSince returns the first few lines that the server logged after offset.
func (c *cluster) logSince(offset int64) string {
	log, err := c.root.Open(logFile)
	if err != nil {
		return err.Error()
	}
	defer log.Close()
	text, _ := io.ReadAll(io.NewSectionReader(log, offset, 4<<10))
	return strings.TrimSpace(string(text))
}
