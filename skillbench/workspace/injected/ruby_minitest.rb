# Runs minitest's files as `rake test` would: after what its task depends on, and with that task's
# load path and options. Rake itself would stop at the first file that can't be loaded.
require "rbconfig"
require "shellwords"

module Skillbench
  class << self
    # The Rakefile's test tasks that `rake test` or `rake` runs, each with Rake's own task.
    def test_tasks
      require "rake"
      Rake.application.init("rake", [])
      Rake.load_rakefile(File.expand_path("Rakefile"))
      top = Rake.application.lookup(:test) || Rake.application.lookup(:default)
      all = ObjectSpace.each_object(Rake::TaskLib).select { |found| found.respond_to?(:libs) }
      [*top, *top&.all_prerequisite_tasks].flat_map do |task|
        all.select { |found| ":#{task.name}".end_with?(":#{found.name}") }.product([task])
      end
    rescue ScriptError, StandardError # there is no Rakefile, or it needs a gem that tests don't
      []
    end

    def files_of(settings)
      found = settings.respond_to?(:test_globs) ? Dir[*settings.test_globs] : settings.file_list
      found.map { |path| relative(path) }.sort
    end

    def options_of(settings)
      options = settings.libs.map { |folder| "-I#{folder}" }
      options << "-w" if settings.warning
      options += Shellwords.split(settings.ruby_opts.join(" ")) if settings.respond_to?(:ruby_opts)
      return options unless settings.respond_to?(:test_prelude)

      options + ["-e", [*settings.test_prelude, settings.framework].join("; ")]
    end

    def run_minitest
      tasks, files = test_tasks, requested("files").keys
      settings, task = tasks.find { |found, _| (files_of(found) & files).any? } || tasks.first
      files = tasks.flat_map { |found, _| files_of(found) }.uniq if files.empty?
      files = requested("modules").keys if files.empty?
      task&.prerequisite_tasks&.each { |first| first.invoke unless tasks.rassoc(first) }
      options = settings ? options_of(settings) : %w[-Ilib -Itest -Ispec]
      exec(RbConfig.ruby, *options, "-e", "Skillbench.load_tests", "--", *files)
    end
  end
end

Skillbench.run_minitest
