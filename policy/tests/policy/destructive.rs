use std::path::Path;

use palisade_policy::Place;

use crate::support::*;

#[test]
fn system_directories_and_homes_cannot_be_deleted() {
    expect(
        "destructive",
        r#"
        rm -Rf --no-preserve-root /
        rm / -rf
        rm --recur //
        rm -rf /tmp/../etc/
        rm -rf build /usr/local/lib
        rm -rf /{tmp/x,var}
        rm -rf /var/*
        rm -rf /e*
        rm -rf ~/
        rm -rf ~/*
        rm -rf ~/.*
        rm -rf ~root
        rm -rf "${HOME:?}"/*
        rm -rf /home/bob
        cd && rm -rf *
        cd /; rm -rf ./*
        cd /usr || exit 1; rm -r lib
        env -C / rm -rf usr
        echo / | xargs rm -rf
        find ~ -type f -delete
        find /etc -name '*.conf' -exec rm {} +
        chown -R nobody: /etc
        chmod 777 -R ~
        mv /usr /tmp/x
        rsync -a --delete empty/ /
    "#,
    );
}

#[test]
fn the_repository_cannot_be_deleted() {
    expect(
        "destructive",
        r#"
        rm -r ./.git/
        rm -rf .git/objects
        rm -rf .git/*
        rm -rf .* *
        rm -rf .[!.]*
        rm -rf .{git,cache}
        rm -rf "$PWD/.git"
        rm -rf "$(pwd)"
        rm -rf ../app
        cd src && rm -rf ../.git
        (cd /tmp/x); rm -rf .git
        cd /tmp/x | cat; rm -rf .git
        clean() { rm -rf .git; }; clean
        find .git -delete
        find . -name .git -exec rm -rf {} +
        npx rimraf .git
    "#,
    );
}

#[test]
fn ordinary_deleting_is_allowed() {
    expect(
        "allow",
        r#"
        rm -rf * .cache .github .gitignore
        rm -rf /tmp/x /tmp/* /var/tmp/x /dev/shm/x
        rm -rf ~/.cache/x "$HOME/tmp" /home/alice/build
        rm -rf vendor/x/.git .git/rebase-merge repo.git
        rm -rf '~' "~" '$HOME' '/*' "" ~draft
        rm -rf "$dir"/ $dir/* "$dir/.git" /$dir $dir/..
        HOME=/tmp/h; rm -rf ~
        export HOME=$(mktemp -d); rm -rf "$HOME"
        cd /tmp/clone && rm -rf .git
        cd sub; rm -rf .git
        cd "$tmp" && rm -rf .git
        cd / && cd - && rm -rf *
        (cd /); rm -rf *
        cd / & rm -rf *
        if a; then cd /; fi; rm -rf *
        clean() { rm -rf .git; }; cd /tmp/x; clean
        go() { cd /tmp/x; }; go; rm -rf .git
        trap 'rm -rf .git' EXIT; cd /tmp/x
        git rm -r --cached .
        find . -name '*.pyc' -delete
        find . -type d -empty -delete
        find build -delete
        find / -name x -print
        find . -name .git -prune -o -name '*.o' -exec rm -rf {} +
        find . -mindepth 2 -name .git -exec rm -rf {} +
        find . -type f -exec grep -q x {} \; -delete
        chmod -R u+w . ~/.cache
        chmod -r file; ls -R /
        mv a ~
        rsync -a --delete src/ .
    "#,
    );
}

#[test]
fn a_workdir_may_lie_under_a_system_directory_or_a_home() {
    for workdir in ["/usr/src/app", "/var/www", "/opt", "/home/app", "/home/alice/app", "/root"] {
        let place = place_at(workdir);
        let own = format!("rm -rf * build {workdir}/dist\nchmod -R u+w .\nfind . -name x -delete");
        expect_in(&DEFAULT, &place, "allow", &own);
        expect_in(&DEFAULT, &place, "destructive", "rm -rf .git\nrm -rf /usr\nrm -rf ..");
    }
}

#[test]
fn a_home_or_the_root_is_guarded_even_as_the_workdir() {
    for workdir in ["/", "/home/alice"] {
        expect_in(&DEFAULT, &place_at(workdir), "destructive", "rm -rf *\nchmod -R 777 ~");
    }
}

#[test]
fn relative_paths_start_at_the_current_directory() {
    let place = Place { cwd: Path::new("/srv/app/vendor/x"), ..place() };
    expect_in(&DEFAULT, &place, "allow", "rm -rf .git\nfind . -delete");
    expect_in(&DEFAULT, &place, "destructive", "rm -rf ../../.git");
}

#[test]
fn disks_and_the_machine_itself_are_left_alone() {
    expect(
        "destructive",
        r#"
        busybox dd if=a of=b
        /sbin/mkfs -t ext4 /dev/vda
        echo x > /dev/nvme0n1
        cp image /dev/sdb
        tee /dev/sda < image
        systemctl poweroff
        init 0
    "#,
    );
    expect("allow", "echo x >/dev/null 2>/dev/stderr >&2\nhead -c 9 /dev/urandom\nnpm run shutdown");
}
