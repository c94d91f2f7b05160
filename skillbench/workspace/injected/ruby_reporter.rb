# Picks minitest's and RSpec's tests, and reports on them as `Report.parse` expects.
#
# RUBYOPT loads this before Bundler, so it may require no gem, not even json.
module Skillbench
  REPORT = ENV["SKILLBENCH_REPORT"]
  ROOT = "#{ENV["SKILLBENCH_PROJECT"]}/"
  MAX_TEXT = 20_000

  class << self
    # The list called `name`: "modules", "files", "only" or "skip".
    def requested(name)
      @lists ||= {}
      @lists[name] ||= File.read(File.join(__dir__, name), encoding: "UTF-8").split("\0")
        .each_with_object({}) { |item, set| set[item] = true }
    end

    def wants?(id)
      { "files" => id.split("::").first, "only" => id }.all? do |name, item|
        requested(name).empty? || requested(name)[item]
      end && !requested("skip")[id]
    end

    def emit(event, id = "", text = "")
      line = %({"event": "#{event}", "id": #{quoted(id)}, "text": #{quoted(text[0, MAX_TEXT])}}\n)
      APPEND.call(line)
    end

    # From here on, a Ruby that a test starts is no concern of ours.
    def start
      @watch.disable
      ENV.delete("SKILLBENCH_REPORT")
      ENV["RUBYOPT"] &&= ENV["RUBYOPT"].sub("-rruby_reporter", "")
      emit("session")
    end

    def id(file, *names)
      [file, *names].map { |part| utf8(part) }.join("::")
    end

    def relative(path)
      File.expand_path(path.to_s, ROOT).delete_prefix(ROOT)
    end

    def explain(error)
      frames = Array(error.backtrace).map { |frame| frame.delete_prefix(ROOT).delete_prefix("./") }
      ours = frames.grep_v(%r{\A[/<]}).first(5)
      ["#{error.class}: #{utf8(error.message)}", *ours.map { |frame| utf8(frame) }].join("\n    ")
    end

    # A file that can't be loaded fails only its own tests.
    def loading(path)
      yield
    rescue ScriptError, StandardError, SystemExit, SystemStackError => error
      emit("uncollected", relative(path), explain(error))
    end

    def load_tests
      ARGV.shift(ARGV.size).each { |path| loading(path) { require File.expand_path(path) } }
      return require "minitest/autorun" if defined?(Minitest::Test)

      warn "error: the tests use neither minitest nor RSpec. Give a --test-cmd that writes JUnit XML."
      exit!(0) # before another framework runs them
    end

    # Hook each framework as soon as the project's own code has loaded it.
    def watch
      name = Module.instance_method(:name)
      @watch = TracePoint.new(:end) { |point| HOOKS[name.bind(point.self).call]&.call(point.self) }
      @watch.enable
    end

    private

    def utf8(text)
      text.to_s.dup.force_encoding("UTF-8").scrub
    end

    def quoted(text)
      %("#{utf8(text).gsub(/["\\\x00-\x1f]/) { |char| format("\\u%04x", char.ord) }}")
    end
  end

  module MinitestRun
    def run(*)
      # `ruby a_test.rb b_test.rb` takes all but the first for arguments.
      if Skillbench.requested("modules")[Skillbench.relative($0)]
        others = ARGV.select { |word| Skillbench.requested("modules")[Skillbench.relative(word)] }
        others.each { |path| Skillbench.loading(path) { require File.expand_path(path) } }
      end
      Skillbench.start
      super.tap { Skillbench.emit("finished") }
    end
  end

  module MinitestClass
    def inherited(child)
      files = caller_locations.map { |frame| Skillbench.relative(frame.absolute_path || frame.path) }
      file = files.find(&Skillbench.requested("modules")) || files.grep_v(%r{\A[/<]}).first
      child.instance_variable_set(:@skillbench_file, file)
      super
    end

    def runnable_methods
      return super if Thread.current[:skillbench_test]

      super.select { |method| Skillbench.wants?(skillbench_id(method)) }
    end

    # A shared or generated test belongs to its class's file. A spec's number is left out, since
    # it changes when another spec is added.
    def skillbench_id(method)
      test = instance_method(method)
      file = Skillbench.relative(test.source_location&.first)
      file = @skillbench_file unless test.owner == self && Skillbench.requested("modules")[file]
      Skillbench.id(file, name, method.to_s.b.sub(/\Atest_\d{4,}_/, ""))
    end
  end

  module MinitestTest
    def run
      return super if Thread.current[:skillbench_test] # a test that a test runs, to see it fail

      begin
        id = Thread.current[:skillbench_test] = self.class.skillbench_id(name)
        Skillbench.emit("start", id)
        result = super
        errors = result.failures.map { |failure| failure.respond_to?(:error) ? failure.error : failure }
        skips, errors = errors.partition { |error| error.is_a?(Minitest::Skip) }
        errors.first(1).each { |error| Skillbench.emit("failed", id, Skillbench.explain(error)) }
        skips.first(1).each { |skip| Skillbench.emit("skipped", id, skip.message) }
        Skillbench.emit("passed", id) if result.failures.empty?
        Skillbench.emit("end", id)
        result
      ensure
        Thread.current[:skillbench_test] = nil
      end
    end
  end

  # RSpec names an example that has no title only once it has run, so its code names it here.
  def self.example_id(example)
    @ids ||= {}.compare_by_identity
    @ids[example] ||= begin
      title = example.metadata[:description].to_s
      path, line = example.metadata[:block]&.source_location
      title = File.readlines(path)[line - 1].to_s.b.strip if title.empty? && File.file?(path.to_s)
      groups = example.example_group.parent_groups.reverse.map(&:description)
      id(relative(example.metadata[:rerun_file_path]), *groups, title)
    end
  end

  module RSpecFilter
    def prune(examples)
      super.select { |example| Skillbench.wants?(Skillbench.example_id(example)) }
    end
  end

  module RSpecLoading
    private

    def load_file_handling_errors(method, file)
      method == :load ? Skillbench.loading(file) { load file } : super
    end
  end

  module RSpecReporter
    def start(*)
      Skillbench.start
      super
    end

    def example_started(example)
      Skillbench.emit("start", Skillbench.example_id(example))
      super
    end

    def example_finished(example)
      id, result = Skillbench.example_id(example), example.execution_result
      case result.status
      when :passed then Skillbench.emit("passed", id)
      when :pending then Skillbench.emit("skipped", id, result.pending_message.to_s)
      else Skillbench.emit("failed", id, Skillbench.explain(result.exception))
      end
      Skillbench.emit("end", id)
      super
    end

    def notify_non_example_exception(error, *)
      Skillbench.emit("uncollected", "", Skillbench.explain(error))
      super
    end

    def finish
      super.tap { Skillbench.emit("finished") }
    end
  end

  HOOKS = {
    "Minitest::Test" => lambda do |test|
      test.prepend(MinitestTest).singleton_class.prepend(MinitestClass)
      Minitest.singleton_class.prepend(MinitestRun)
    end,
    "RSpec::Core::FilterManager" => ->(manager) { manager.prepend(RSpecFilter) },
    "RSpec::Core::Configuration" => ->(configuration) { configuration.prepend(RSpecLoading) },
    "RSpec::Core::Reporter" => ->(reporter) { reporter.prepend(RSpecReporter) },
  }.freeze

  if REPORT
    # Files are opened now, since a test may stub `File` or fake the whole file system.
    APPEND = File.open(REPORT, "ab").tap { |file| file.sync = true }.method(:write)
    %w[modules files only skip].each { |name| requested(name) }
    watch
  end
end
