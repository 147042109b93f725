# A job as GitLab's API hands it out. The arguments are those of submit_job.
($ARGS.positional | map(capture("^(?<key>[^=]+)=(?<value>.*)$"; "p"))) as $pairs
| def given($key): $pairs | map(select(.key == $key).value);
"glcbt-live-job-token" as $token
| {
  id: $id,
  token: $token,
  job_info: {name: "test", stage: "test", project_id: (given("project")[0] // "158" | tonumber), project_name: "web"},
  git_info: {
    repo_url: "https://gitlab-ci-token:\($token)@\(given("host")[0] // "gitlab.example.com")/shop/web.git",
    ref: "main", ref_type: "branch", sha: ("1" * 40), before_sha: ("0" * 40),
    refspecs: ["+refs/heads/main:refs/remotes/origin/main"]
  },
  runner_info: {timeout: (given("timeout")[0] // "90" | tonumber)},
  image: {name: (given("image")[0] // ""), pull_policy: given("pull")},
  features: {trace_sections: true},
  # GitLab sends these wherever its registry is on, and the runner then makes a Secret for each job.
  credentials: [{type: "registry", url: "registry.example.com", username: "gitlab-ci-token", password: $token}],
  variables: (
    [{key: "CI_JOB_TOKEN", value: $token, masked: true}, {key: "CI_PROJECT_NAMESPACE", value: "shop", public: true}]
    + ($pairs | map(select(.key | test("^[A-Z]")) + {public: true}))
  ),
  steps: [{name: "script", script: given("script"), timeout: 60, when: "on_success"}],
  services: (given("service") | map({
    name: ., alias: "web", entrypoint: ["sh", "-c"],
    command: ["echo the service answers >/tmp/index.html && exec httpd -f -p 8080 -h /tmp"]
  }))
}
