package objects_test

import "testing"

func TestOnlyTheStackThatOwnsAReleaseUninstallsIt(t *testing.T) {
	for name, byHelm := range map[string]bool{"installed by helmflow": false, "moved in unchanged": true} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			stack := func(name, more string) {
				l.Write(name+".yaml", "apiVersion: helmflow/v1\nname: "+name+"\nreleases: [{name: r, chart: ./app, takeOwnership: true"+more+"}]\n")
			}
			stack("old", "")
			stack("new", "")
			if byHelm {
				l.Helm("install", "r", "./app")
			}
			l.Must("deploy", "-f", "old.yaml").NeverSays("moves")
			l.Must("deploy", "-f", "new.yaml").Says("unchanged", "it moves here from the stack old")
			l.Must("deploy", "-f", "new.yaml").NeverSays("moves")
			l.Run("destroy", "--yes", "-f", "old.yaml").Exits(1).Says("belongs to the stack new")
			stack("old", ", state: absent")
			for _, command := range []string{"plan", "deploy"} {
				l.Run(command, "-f", "old.yaml").Exits(1).Says("belongs to the stack new")
			}
			l.WantHistory("r", "1:deployed")
			stack("old", ", values: [{message: back}]")
			l.Must("deploy", "-f", "old.yaml").Says("it moves here from the stack new")
			l.Must("destroy", "--yes", "-f", "old.yaml")
			l.WantHistory("r", "")
		})
	}
}

func TestDestroyNamesTheInstalledReleasesThatNeedWhatItRemoves(t *testing.T) {
	l := newLab(t)
	l.holds(configMap("'{{ .Release.Name }}'", ""))
	l.Stack("defaults: {chart: ./c}\nreleases: [{name: db}, {name: api, needs: [db]}, {name: web, needs: [api]}, {name: later, needs: [db]}, {name: apart}]")
	l.Must("deploy", "-l", "name!=later")
	id := l.Namespace + "/"
	l.Must("destroy", "--yes", "-l", "name=db").Says(id+"api stays installed, and needs "+id+"db", id+"web stays installed").NeverSays("later", "apart")
}
