package testcluster

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/helmflow/helmflow/internal/testing/testtool"
)

const (
	// The sandbox has sandboxIDs users and groups. Root takes them from rootsFirstID, and anybody else from /etc/subuid.
	// The machine's root is never among them: with it the kubelet would set the machine's sysctls and cgroups.
	sandboxIDs, rootsFirstID = 65536, 1 << 20
	// sandboxMounts is where the sandbox finds what it was given, as its users may not enter the caller's home.
	sandboxMounts = "/run/given"
)

// Sandbox starts the program again, in user, mount, network, PID, UTS and IPC namespaces of its own, and exits as that
// does. It returns only inside them. Nothing there has a privilege on the machine or a route out, and all ends with it.
//
// prepare runs outside, and names the files and folders that are needed inside, which anybody must be able to read.
// The result says where those are.
func Sandbox(prepare func() (map[string]string, error)) (given func(name string) string) {
	var err error
	switch os.Getenv(sandboxStage) {
	case "":
		err = startSandbox(prepare)
	case "entering":
		err = enterSandbox()
	default:
		return func(name string) string { return filepath.Join(sandboxMounts, name) }
	}
	if exit, ended := errors.AsType[*exec.ExitError](err); ended {
		os.Exit(max(exit.ExitCode(), 1))
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "the sandbox of the real node:", err)
		os.Exit(1)
	}
	os.Exit(0)
	return nil
}

func startSandbox(prepare func() (map[string]string, error)) error {
	given, err := prepare()
	if err != nil {
		return err
	}
	_, missing := testtool.Find("containerd")
	tools, homeless := testtool.Home()
	self, err := os.Executable()
	if err = errors.Join(missing, homeless, err); err != nil {
		return err
	}
	child := exec.Command(self, os.Args[1:]...)
	child.Env = []string{sandboxStage + "=entering", "GIVEN_tools=" + tools, "GIVEN_program=" + self}
	for name, path := range given {
		child.Env = append(child.Env, "GIVEN_"+name+"="+path)
	}
	child.Stdout, child.Stderr = os.Stdout, os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		// The child starts as the caller, who is nobody in there, and would lose these at once.
		AmbientCaps: []uintptr{unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_SYS_ADMIN},
	}
	// The child waits for a byte on this pipe, and ends when the pipe does.
	life, err := child.StdinPipe()
	if err != nil {
		return err
	}
	if err := child.Start(); err != nil {
		return fmt.Errorf("it needs user namespaces: %w", err)
	}
	if err = errors.Join(mapIDs(child.Process.Pid, "uid"), mapIDs(child.Process.Pid, "gid")); err == nil {
		_, err = life.Write([]byte{0})
	}
	if err != nil {
		return errors.Join(err, child.Process.Kill())
	}
	return child.Wait()
}

// mapIDs takes the kind "uid" or "gid".
func mapIDs(pid int, kind string) error {
	if os.Geteuid() == 0 {
		return os.WriteFile(fmt.Sprintf("/proc/%d/%s_map", pid, kind), fmt.Appendln(nil, 0, rootsFirstID, sandboxIDs), 0)
	}
	me, err := user.Current()
	if err != nil {
		return err
	}
	ranges, _ := os.ReadFile("/etc/sub" + kind) // Without it the user has no range.
	for line := range strings.Lines(string(ranges)) {
		if fields := strings.Split(line, ":"); len(fields) == 3 && (fields[0] == me.Username || fields[0] == me.Uid) {
			out, err := exec.Command("new"+kind+"map", strconv.Itoa(pid), "0", fields[1], strconv.Itoa(sandboxIDs)).CombinedOutput()
			if err != nil {
				return fmt.Errorf("new%smap, of the package uidmap: %v %s", kind, err, out) //nolint:errorlint // It is not the sandbox's exit.
			}
			return nil
		}
	}
	return fmt.Errorf("/etc/sub%s gives %s no range of %d IDs; usermod --add-sub%[1]ss adds one", kind, me.Username, sandboxIDs)
}

// enterSandbox opens what is given while it is still the caller, becomes the sandbox's root, and hands over to the script.
func enterSandbox() error {
	if _, err := io.ReadFull(os.Stdin, make([]byte, 1)); err != nil {
		return err
	}
	given := map[string]*os.File{}
	for _, variable := range os.Environ() {
		variable, path, _ := strings.Cut(variable, "=")
		if name, found := strings.CutPrefix(variable, "GIVEN_"); found {
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			given[name] = file
		}
	}
	err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(0), syscall.Setuid(0), unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
	if err == nil {
		err = errors.Join(unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"), os.Mkdir(sandboxMounts, 0o755))
	}
	for name, file := range given {
		if err == nil {
			err = bind(file, filepath.Join(sandboxMounts, name))
		}
	}
	script, missing := readConfigFile("sandbox.sh")
	if err = errors.Join(err, missing); err != nil {
		return err
	}
	tools := filepath.Join(sandboxMounts, "tools")
	environment := append(runtimeEnvironment(tools), sandboxStage+"=inside", "HELMFLOW_TOOLS="+tools, "HOME=/tmp", "NODE="+NodeAddress, "SERVICES="+realServices)
	arguments := append([]string{"sh", "-c", script, filepath.Join(sandboxMounts, "program")}, os.Args[1:]...)
	return syscall.Exec(busybox(tools), arguments, environment)
}

func bind(source *os.File, target string) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.Mkdir(target, 0o755)
	} else {
		err = os.WriteFile(target, nil, 0o644)
	}
	if err == nil {
		err = unix.Mount(fmt.Sprint("/proc/self/fd/", source.Fd()), target, "", unix.MS_BIND|unix.MS_REC, "")
	}
	if err != nil {
		return fmt.Errorf("mount %s: %w", source.Name(), err)
	}
	return nil
}
