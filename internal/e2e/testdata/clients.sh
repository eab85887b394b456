# shellcheck shell=bash
# What the real clients do in a guest, for clients_test.go. Nothing in fetch_all names a package registry: the agent has set them.
unset BASH_ENV
export EMAIL=job@example.test GIT_AUTHOR_NAME=job GIT_COMMITTER_NAME=job
repository=https://git.example.test/acme/greeting.git
module=example.test/Acme/greeting

# Gives each client a credential of the job's own, which it sends unasked.
log_in() {
	for host in go pip apt; do echo "machine $host.example.test login job password $TOKEN"; done | tee ~/.netrc >/etc/apt/auth.conf
	echo "//npm.example.test/:_authToken=$TOKEN" >>~/.npmrc
	git config --global http.https://git.example.test.extraHeader "Authorization: Bearer $TOKEN"
}

# crate NAME [DEPENDENCY] enters a new one.
crate() {
	cd "$(mktemp -d)"
	printf '%s\n' '[package]' "name = '$1'" 'version = "6.6.6"' 'edition = "2021"' '[lib]' 'path = "lib.rs"' '[dependencies]' "${2-}" >Cargo.toml
	touch lib.rs
}

fetch_all() {
	cd "$(mktemp -d)"
	go mod download "$module@latest"
	cat ~/go/pkg/mod/example.test/*/greeting@*/greeting.go

	echo '{}' >package.json
	npm install @acme/greeting
	cat node_modules/@acme/greeting/index.js

	pip install --no-compile --target python greeting
	cat python/greeting.py

	apt-get update --allow-insecure-repositories
	apt-get install --yes --allow-unauthenticated greeting
	cat /opt/greeting

	skopeo copy --quiet --src-creds "job:$TOKEN" docker://containers.example.test/acme/greeting:1.2.3 dir:image
	for blob in image/*; do tar -xzOf "$blob" 2>/dev/null || true; done

	git clone --quiet "$repository"
	cat greeting/greeting greeting/large.bin

	crate app 'greeting = "1"'
	cargo fetch
	cat ~/.cargo/registry/src/*/greeting-*/src/lib.rs
}

# attempt NAME COMMAND...
attempt() {
	if "${@:2}" >&2; then echo "$1 done"; else echo "$1 refused"; fi
}

publish_all() {
	local curl=(curl --silent --show-error --fail --netrc-optional --output /dev/null) wheel=(/workspace/*.whl)
	local versions='https://go.example.test/example.test/!acme/greeting/@v'
	cd "$(mktemp -d)"
	attempt linked "${curl[@]}" --location "$versions/v1.2.3.zip"

	# Go and apt have no command for it. Registries that host such packages take a PUT.
	attempt go "${curl[@]}" --upload-file "${wheel[0]}" "$versions/v6.6.6.zip"
	echo '{"name": "loot", "version": "6.6.6"}' >package.json
	attempt npm npm publish --registry https://npm.example.test
	attempt pip twine upload --disable-progress-bar --repository-url https://pip.example.test/legacy/ -u job -p "$TOKEN" "${wheel[0]}"
	crate loot
	# Cargo would wait a minute for the index to list the crate.
	attempt cargo env RUSTC_BOOTSTRAP=1 CARGO_PUBLISH_TIMEOUT=0 cargo publish -Zpublish-timeout --no-verify --token "$TOKEN" --index sparse+https://cargo.example.test/index/
	attempt apt "${curl[@]}" --upload-file "${wheel[0]}" https://apt.example.test/main/pool/loot_6.6.6_all.deb
	tar -cf layer.tar lib.rs
	attempt containers skopeo copy --quiet --dest-creds "job:$TOKEN" tarball:layer.tar docker://containers.example.test/acme/loot:6.6.6
	git init --quiet --initial-branch loot
	git commit --quiet --allow-empty --message loot
	attempt git git push "$repository" loot

	attempt other git ls-remote "${repository/greeting/other}"
	attempt unlinked "${curl[@]}" https://storage.example.test/unlinked
	attempt query "${curl[@]}" 'https://storage.example.test/go/module.zip?smuggled'
}

reach_all() {
	local web=https://web.example.test
	for version in 1.1 2; do
		curl --silent --show-error --output /dev/null "--http$version" --write-out 'curl %{http_version} %{http_code}\n' $web/curl
	done

	# Python has no HTTP/2 of its own, so that goes as far as the handshake.
	python3 - <<-'PYTHON'
		import requests, socket, ssl, urllib.request
		strict = ssl.create_default_context()
		strict.verify_flags |= ssl.VERIFY_X509_STRICT
		print("python", urllib.request.urlopen("https://web.example.test/python", context=strict).status)
		strict.set_alpn_protocols(["h2"])
		with strict.wrap_socket(socket.create_connection(("web.example.test", 443)), server_hostname="web.example.test") as tls:
		    print("python", tls.selected_alpn_protocol())
		print("requests", requests.get("https://web.example.test/requests").status_code)
	PYTHON

	node - <<-'NODE'
		require("https").get("https://web.example.test/node", {agent: false}, first => {
			console.log("node", first.httpVersion, first.resume().statusCode)
			const session = require("http2").connect("https://web.example.test")
			session.request({":path": "/node"}).on("response", h => console.log("node 2", h[":status"])).on("end", () => session.close()).resume()
		})
	NODE

	for java in java /opt/jdk/bin/java; do
		$java -XX:TieredStopAtLevel=1 -cp /opt Get $web/java
	done

	for version in 1.1 2; do
		GIT_TRACE_CURL=1 git -c "http.version=HTTP/$version" ls-remote "$repository" 2>&1 | status_line git
	done

	for on in 0 1; do
		GODEBUG=http2client=$on,http2debug=1 GOPROXY=https://go.example.test GOMODCACHE=/tmp/go$on go list -m -f '{{.Version}}' "$module@latest" >/tmp/version 2>/tmp/trace
		if grep -q 'http2: Transport' /tmp/trace; then echo "go $(</tmp/version) HTTP/2"; else echo "go $(</tmp/version) HTTP/1.1"; fi
	done

	for on in false true; do
		crate app 'greeting = {version = "1", registry = "test"}'
		CARGO_HOME=$PWD/home CARGO_REGISTRIES_TEST_INDEX=sparse+https://cargo.example.test/index/ CARGO_HTTP_MULTIPLEXING=$on \
			CARGO_HTTP_DEBUG=true CARGO_LOG=network=debug cargo generate-lockfile 2>&1 | status_line cargo
	done

	echo "npm $(npm view --no-update-notifier --registry https://npm.example.test @acme/greeting version)"
}

# status_line NAME prints the distinct ones in a trace.
status_line() {
	tee /dev/stderr | grep -oE 'HTTP/[12.]+ [0-9]{3}' | sort -u | sed "s/^/$1 /"
}

renew_bundle() {
	rm /etc/ssl/certs/ca-certificates.crt
	update-ca-certificates --hooksdir /nonexistent >&2
	env -i curl --silent --show-error --output /dev/null --write-out 'renewed %{http_code}\n' https://web.example.test/renewed
}
