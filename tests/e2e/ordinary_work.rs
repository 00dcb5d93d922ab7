//! What works outside works in the jail.

use crate::lab::Lab;

#[test]
fn python_has_locks_threads_and_unix_sockets() {
    let program = "import asyncio, multiprocessing, socket, time
with multiprocessing.Lock(), multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1]))
asyncio.run(asyncio.to_thread(time.sleep, 0.1))
for family, address in (socket.AF_UNIX, '/tmp/s'), (socket.AF_INET, ('localhost', 8080)):
    server = socket.socket(family); server.bind(address); server.listen()
    socket.socket(family).connect(address)";
    assert_eq!(Lab::new().cli(&["run", "--", "python3", "-c", program]).ok(), "[1]\n");
}

#[test]
fn terminals_process_substitution_and_the_users_name_work() {
    let lab = Lab::new();
    lab.run("script -qc true /dev/null").ok();
    assert_eq!(lab.run("cat <(echo a) > /dev/stderr").stderr, "a\n");
    assert_eq!(lab.json("cat <(echo a) > /dev/stderr")["stderr"], "a\n");
    let who = "whoami; id -u; echo ~; hostname; nproc; umask; ulimit -n";
    assert_eq!(lab.run(who).ok(), lab.outside(who).ok());
}

#[test]
fn a_file_can_be_renamed_and_linked_into_another_directory() {
    let lab = Lab::new();
    lab.write("a/f", "x");
    lab.run(r#"mkdir b; python3 -c 'import os; os.rename("a/f", "b/f"); os.link("b/f", "a/g")'"#).ok();
    assert_eq!((lab.read("b/f"), lab.read("a/g")), ("x".into(), "x".into()));
}

#[test]
fn tmp_is_private_and_lasts_between_commands() {
    let lab = Lab::new();
    let path = format!("/tmp/{}-a", lab.top.file_name().unwrap().display());
    lab.run(&format!("echo kept > {path}")).ok();
    assert_eq!(lab.run(&format!("cat {path}")).ok(), "kept\n");
    assert!(!lab.exists(&path));
    assert_eq!(lab.cli(&["run", "--session", "other", "-c", &format!("test -e {path}")]).code, 1);
}

#[test]
fn a_command_outlives_idle_threads_of_the_daemon() {
    assert_eq!(Lab::new().run("sleep 15; echo ok").ok(), "ok\n");
}

#[test]
fn a_c_program_builds_and_git_commits_it() {
    let lab = Lab::new();
    lab.write("a.c", "int main(void) { return 7; }\n");
    let script = "make -s a; ./a; echo $?
        git init -q && git add a.c && git -c user.name=A -c user.email=a@example.com commit -qm one";
    assert_eq!(lab.run(script).ok(), "7\n");
    assert_eq!(lab.outside("git log --format=%s").ok(), "one\n");
}

#[test]
fn an_archive_of_another_users_files_unpacks() {
    Lab::new().run("touch f; tar cf a.tar --owner=4242 --group=4242 f; rm f; tar xf a.tar").ok();
}

#[test]
fn files_get_the_callers_umask() {
    assert_eq!(Lab::new().outside("umask 027; $PALISADE run -c 'touch f'; stat -c %a f").ok(), "640\n");
}
